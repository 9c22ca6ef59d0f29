"""Jobs that are bound to a client, when the leader is killed."""

import os
import signal

import pytest

from nestor.api import connect
from support.nodes import Witness
from support.waiting import wait_until


@pytest.fixture
def lease():
    """So long that it does not run out during a restart, even on a busy machine."""
    return "1m"


@pytest.fixture
def client(nestor, monkeypatch, lease):
    """Three nodes of one core each. The leader's own takes no job."""
    monkeypatch.chdir(nestor.cwd)
    with connect(nestor.start("--emulate", "--cores", 1, "--nodes", 3, "--lease", lease)) as client:
        client.drain("node0")
        yield client


def restart_leader(client):
    before = client.info()
    os.kill(before["pid"], signal.SIGKILL)
    wait_until(lambda: (now := client.info())["epoch"] > before["epoch"] and now["nodes"])


@pytest.mark.parametrize("lease", ["5s"])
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
