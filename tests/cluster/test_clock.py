"""Clocks that jump, and minutes that pass with nothing to do."""

import os
import signal
import subprocess
import time

import pytest

from nestor.api import connect
from support.clock import JumpingClock, racing_clock
from support.waiting import PATIENCE_SECONDS, wait_until

HOUR = 3600


def seconds_run(job):
    status = job.wait(PATIENCE_SECONDS)
    return status.ended_at - status.started_at


@pytest.mark.parametrize("jump_seconds", [HOUR, -HOUR])
def test_a_jump_of_the_wall_clock_changes_nothing(nestor, gate, jump_seconds):
    clock = JumpingClock(nestor.cwd / "clock")
    env = clock.environment
    options = ["--emulate", "--nodes", 1, "--cores", 2, "--listen", "--time-limit", "30m"]
    with connect(nestor.start(*options, env=env)) as client:
        guest = nestor.spawn(
            "join", client.uri, "--name", "guest", "--cores", 2, "-t", "30m", env=env
        )
        # It holds the leader's node, so that the others run on the guest.
        client.submit(gate.command, tasks=2)
        job = client.submit(gate.command, time_limit="10m")
        wait_until(lambda: job.status().state == "running")

        clock.jump_to(jump_seconds)
        seen = subprocess.check_output(["date", "+%s"], env=os.environ | env)
        assert abs(int(seen) - time.time() - jump_seconds) < 60

        # Leaders that start after the jump must go on with the clock that the limits were set by.
        os.kill(client.info()["pid"], signal.SIGKILL)
        wait_until(lambda: client.info()["epoch"] == 2)
        child = client.batch(["true"], time_limit="10m", keep_alive=True, env=env).child()
        assert 0.3 <= seconds_run(child.submit(["sleep", 1000], time_limit=0.3)) < 300
        too_long = child.submit(["true"], time_limit="20m", priority=1)
        assert child.submit(["true"]).wait(PATIENCE_SECONDS).state == "completed"
        assert too_long.status().state == "pending"

        gate.open()
        assert 0.3 <= seconds_run(job) < 300
        assert (job.status().state, job.status().attempts) == ("completed", 1)
        assert (client.info()["nodes"], guest.poll()) == (["node0", "guest"], None)


def test_long_tasks_outlive_a_burst_of_launches_and_a_quiet_minute(nestor, gate):
    """A parent-death signal comes when the thread that forked ends, as an idle worker would."""
    factor = 40
    options = ["--emulate", "--nodes", 2, "--cores", 4, "--lease", "1h"]
    command = ["sh", "-c", f"{gate.script}; touch lasted"]
    uri = nestor.start(*options, "--keep-alive", *command, env=racing_clock(factor))
    with connect(uri) as client:
        early = client.submit(gate.command, nodes=2, tasks=2)
        burst = client.submit(["true"], array=200)
        late = client.submit(gate.command, nodes=2, tasks=2)
        burst.wait()
        wait_until(lambda: late.status().state == "running")

        began = client.submit(["true"]).wait().ended_at
        time.sleep(61 / factor)  # the quiet is what is tested
        assert client.submit(["true"]).wait().ended_at - began > 60

        assert [job.state for job in client.status(early, late)] == ["running"] * 2
        gate.open()
        assert [(job.state, job.attempts) for job in client.wait(early, late)] == [
            ("completed", 1)
        ] * 2
    wait_until((nestor.cwd / "lasted").exists)


def test_a_node_that_never_joins_is_named_after_a_minute(nestor):
    (ssh := nestor.cwd / "ssh").write_text("#!/bin/sh\nexec sleep 100000\n")
    ssh.chmod(0o755)
    env = racing_clock(40) | {"PATH": f"{nestor.cwd}:{os.environ['PATH']}"}
    options = ["--hosts", "silent", "--interface", "lo", "--lease", "1h"]
    assert "silent did not join" in nestor.refusal("start", *options, "touch", "ran", env=env)
    assert not (nestor.cwd / "ran").exists()
