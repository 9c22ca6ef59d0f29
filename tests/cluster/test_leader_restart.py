"""Jobs that are bound to a client, and fan-outs, when the leader is killed."""

import os
import signal
from collections import Counter

import pytest

from nestor.api import connect
from support.leaks import is_alive
from support.nodes import Witness, follower
from support.waiting import wait_until

with_short_lease = pytest.mark.parametrize("lease", ["5s"])


@pytest.fixture
def lease():
    """So long that it does not run out during a restart, even on a busy machine."""
    return "1m"


@pytest.fixture
def client(nestor, monkeypatch, lease):
    """Three nodes of one core each. The leader's own takes no job until it is undrained."""
    monkeypatch.chdir(nestor.cwd)
    with connect(nestor.start("--emulate", "--cores", 1, "--nodes", 3, "--lease", lease)) as client:
        client.drain("node0")
        yield client


def restart_leader(client):
    before = client.info()
    os.kill(before["pid"], signal.SIGKILL)
    wait_until(lambda: (now := client.info())["epoch"] > before["epoch"] and now["nodes"])


@with_short_lease
def test_bound_jobs_last_as_long_as_their_clients(nestor, client, gate):
    witness = Witness(gate)
    with connect(client.uri) as idle:  # it has no request open, by which to be recognized
        kept = idle.run(witness.command)
        leaver = nestor.spawn("run", "--name", "left", *witness.command)
        witness.await_starts(2)
        pending = idle.run(witness.command, nodes=2)
        leaver.send_signal(signal.SIGSTOP)
        restart_leader(client)
        leaver.kill()
        (left,) = client.wait(*client.status(name="left"))
        assert (left.state, left.reason) == ("cancelled", "its client has gone")
        gate.open()
        ends = [(job.state, job.attempts) for job in client.wait(kept, pending)]
    assert ends == [("completed", 1)] * 2
    assert len(witness.starts()) == 4


def test_a_bound_job_that_went_with_the_leaders_node_does_not_start_over(client, gate):
    witness = Witness(gate)
    client.undrain("node0")
    jobs = [client.run(witness.command) for _ in range(3)]
    wait_until(lambda: len(client.status(state="running")) == 3)
    witness.await_starts(3)
    restart_leader(client)
    gate.open()
    ends = Counter((job.state, job.reason) for job in client.wait(*jobs))
    assert ends == {("completed", None): 2, ("cancelled", "its leader ended"): 1}
    assert len(witness.starts()) == 3


def test_input_arrives_once_across_restarts(nestor, client, gate, tmp_path):
    data = os.urandom(2**21)
    (tmp_path / "in").write_bytes(data)
    script = f"head -c 1000 >out; {gate.script}; cat >>out"
    with open(tmp_path / "in") as source:
        run = nestor.spawn("run", "sh", "-c", script, stdin=source)
    wait_until(lambda: (tmp_path / "out").exists() and (tmp_path / "out").stat().st_size)
    for _ in range(2):  # each time, a piece has reached the node and is not yet answered
        restart_leader(client)
    gate.open()
    assert run.wait() == 0
    assert (tmp_path / "out").read_bytes() == data


@with_short_lease
def test_resume_cancels_what_was_bound(nestor, client, gate):
    job = client.run(gate.command, nodes=3).id  # pending, as a node is drained
    info = client.info()
    os.kill(info["pid"], signal.SIGSTOP)  # or it would cancel the job as it stops
    os.kill(info["supervisor_pid"], signal.SIGKILL)
    os.kill(info["pid"], signal.SIGKILL)
    wait_until(lambda: not client.live)
    nestor.resume()
    assert nestor.await_state(job, "cancelled")["reason"].startswith("its client was cut off")


def test_a_fan_out_keeps_its_workers_and_their_loans(client, gate, tmp_path):
    script = f"echo {{index}} $$ >>starts; [ {{index}} -le 10 ] || {gate.script}"
    job = client.submit(["sh", "-c", script], array="1-30", fan_out=2)
    (log := tmp_path / "starts").touch()

    def starts():
        return [tuple(map(int, line.split())) for line in log.read_text().splitlines()]

    wait_until(lambda: sum(index > 10 for index, _ in starts()) == 2)
    restart_leader(client)
    index, pid = max(starts())
    assert is_alive(pid)
    client.cancel(f"{job.id}_{index}")
    wait_until(lambda: not is_alive(pid))
    gate.open()
    counts = job.wait().counts
    assert (counts["completed"], counts["cancelled"]) == (29, 1)
    assert Counter(index for index, _ in starts()) == Counter(range(1, 31))


def test_a_job_that_spanned_the_leaders_node_starts_over_only_once_its_rest_is_gone(client, gate):
    client.undrain("node0")
    client.submit((witness := Witness(gate)).command, nodes=2)
    (node,) = dict(witness.await_starts(2)).keys() - {"node0"}
    (launcher,) = follower(node).children()
    launcher.suspend()
    try:
        restart_leader(client)
        probe = client.submit(["true"])
        wait_until(lambda: probe.status().ended or len(witness.starts()) > 2)
        assert len(witness.starts()) == 2
    finally:
        launcher.resume()
    assert not any(is_alive(pid) for _, pid in witness.await_starts(4)[:2])
