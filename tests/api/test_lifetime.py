"""Starting, finding, losing and resuming instances."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nestor.api import NoInstanceError, RefusedError, StoppedError, connect, start


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kill_leader(client):
    os.kill(client.info()["pid"], signal.SIGKILL)


def test_leaving_the_block_waits_for_the_jobs():
    with start(cores=2) as client:
        jobs = client.submit_many([["echo", "done"], ["false"]])
    assert not client.live
    assert client.exit_status == 1
    assert [job.status().state for job in jobs] == ["completed", "failed"]
    assert jobs[0].stdout() == b"done\n"
    with connect() as reader:
        assert reader.info()["state"] == "ended"
        assert reader.resources()["total"]["core"] == 2
        assert reader.resources("dot").startswith("digraph")
        assert reader.plugins()["current"]["scheduler"] == "easy"
        assert list(reader.events(follow=True))[-1].kind == "instance-ended"
        assert reader.wait_all()
        with pytest.raises(NoInstanceError, match="has ended"):
            reader.submit(["true"])


def test_a_program_that_is_run_again_finds_its_jobs(gate):
    def submit_all(client):
        return [*client.submit_many([["true"], ["true"]]), client.submit(gate.command)]

    with pytest.raises(KeyError), start(state_dir="state") as client:
        first = submit_all(client)
        client.wait(*first[:2])
        raise KeyError
    assert client.exit_status == 75
    with pytest.raises(StoppedError, match="resume"):
        first[2].wait()
    with pytest.raises(StoppedError, match="resume"):
        list(client.as_completed(first))

    gate.open()
    with start(state_dir="state") as client:
        second = submit_all(client)
        third_true = client.submit(["true"])
    assert [(job.id, job.existed) for job in second] == [(job.id, True) for job in first]
    assert (third_true.id, third_true.existed) == ("4", False)
    assert [status.attempts for status in client.status(1, 2)] == [1, 1]
    assert client.exit_status == 0


def test_an_instance_stops_when_its_program_is_killed(gate, wait_until):
    program = (
        "import os, sys, nestor.api\n"
        "client = nestor.api.start(state_dir='state')\n"
        "client.submit(sys.argv[1:])\n"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, *gate.command]).returncode == -9
    with connect("state") as reader:
        wait_until(lambda: reader.info()["state"] == "ended")
        assert [status.state for status in reader.status()] == ["pending"]


def test_start_refuses_in_one_line(client, monkeypatch):
    with pytest.raises(RefusedError, match="no scheduler 'fastest'"):
        start(scheduler="fastest")
    with pytest.raises(RefusedError, match="in use"):
        start(state_dir=client.info()["state_dir"])
    monkeypatch.setenv("NESTOR_URI", client.uri)
    with pytest.raises(RefusedError, match="nestor batch"):
        start()


def test_finding_the_instance(monkeypatch):
    with pytest.raises(NoInstanceError, match="nestor start"):
        connect()
    with pytest.raises(NoInstanceError, match="no instance in"):
        connect("elsewhere")
    with start() as older:
        with start() as newer:
            with pytest.raises(RefusedError, match="several"):
                connect()
            with monkeypatch.context() as patch:
                patch.setenv("NESTOR_URI", newer.uri)
                with connect() as named:
                    assert named.uri == newer.uri
        with connect() as live:
            assert live.uri == older.uri


def test_stopping_fails_those_who_wait(client):
    job = client.submit(["true"], hold=True)
    with connect(client.uri) as other, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(other.wait, job.id)
        client.stop()
        assert isinstance(waiting.exception(), StoppedError)
    assert client.info()["state"] == "ended"


def test_a_wait_outlives_the_leader(client, gate, wait_until):
    job = client.submit(gate.command)
    wait_until(lambda: job.status().state == "running")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(job.wait)
        kill_leader(client)
        gate.open()
        assert waiting.result().state == "completed"
    assert client.info()["epoch"] == 2


def test_submits_apply_once_across_leader_deaths(client):
    def entries():
        for number in range(6000):
            if number in (1500, 4000):
                os.kill(pids.info()["pid"], signal.SIGKILL)
            yield ["echo", number]

    with connect(client.uri) as pids:
        jobs = client.submit_many(entries(), hold=True)
    assert [int(s.command[1]) for s in client.status(*jobs)] == list(range(6000))
    assert client.counts()["jobs"]["pending"] == 6000


def test_a_crashed_instance_can_be_read_and_resumed(client, gate, wait_until):
    job = client.submit(["sh", "-c", f"echo begun; {gate.script}"])
    array = client.submit(gate.command, array=2)
    wait_until(lambda: job.stdout() and array.status().counts["running"] == 2)
    info = client.info()
    os.kill(info["pid"], signal.SIGSTOP)  # or it would stop in good order
    for pid in (info["supervisor_pid"], info["pid"]):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not client.live)

    assert client.info()["state"] == "crashed"
    assert [s.reason[:11] for s in client.status(state="pending")] == ["interrupted"] * 2
    assert client.status(state="running", expand=True) == []
    assert client.counts()["elements"]["pending"] == 3
    assert job.stdout() == b"begun\n"

    gate.open()
    with start(resume=True):
        assert [status.state for status in client.wait(job, array)] == ["completed"] * 2


def test_retry_works_on_an_ended_instance():
    with start(state_dir="state") as client:
        job = client.submit(["test", "-e", "mended"])
        dependent = client.submit(["true"], dependency=job)
    Path("mended").touch()
    assert client.retry(all=True, time_limit="1h") == [job.id]
    assert [status.state for status in client.status()] == ["pending", "pending"]
    with start(state_dir="state", resume=True) as resumed:
        pass
    assert resumed.exit_status == 0
    assert (job.status().attempts, job.status().time_limit) == (2, 3600)
    assert dependent.status().state == "completed"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_gets_a_connection_of_its_own(client):
    process = multiprocessing.get_context("fork").Process(target=client.submit, args=[["true"]])
    process.start()
    process.join()
    assert process.exitcode == 0
    assert client.job(1).wait().state == "completed"
