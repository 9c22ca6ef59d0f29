"""A client that takes the leader to be on another host, and so reaches it over TCP."""

import os
import signal

import pytest

from nestor.api import connect


@pytest.fixture
def remote(nestor, monkeypatch):
    uri = nestor.start("--emulate", "--nodes", 2, "--lease", "4s")
    monkeypatch.setattr("nestor.api._transport.dialing.is_local", lambda owner: False)
    with connect(uri) as client:
        yield client


def test_jobs_input_and_output_cross_the_network(remote):
    data = os.urandom(3 * 2**20)
    job = remote.run(["cat"])
    job.write(data)
    job.write(b"")
    assert job.wait().state == "completed"
    assert job.stdout() == data
    remote.stop()
    assert remote.info()["state"] == "ended"


def test_it_finds_a_restarted_leader(remote):
    job = remote.submit(["true"], hold=True)
    os.kill(remote.info()["pid"], signal.SIGKILL)
    assert remote.release(job) == [job.id]
    assert job.wait().state == "completed"


def test_a_dead_host_counts_as_crashed_after_its_lease(remote, wait_until):
    job, info = remote.submit(["true"], hold=True), remote.info()
    os.kill(info["pid"], signal.SIGSTOP)
    for pid in (info["supervisor_pid"], info["pid"]):
        os.kill(pid, signal.SIGKILL)
    assert job.status().state == "pending"
    assert remote.info()["state"] == "crashed"
