"""Launchers that hang or are only slow, and tasks that SIGKILL does not end."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager

import psutil
import pytest

from nestor.api import connect
from support.cluster import require, unavailable
from support.command import Nestor
from support.leaks import is_alive
from support.nodes import Witness
from support.waiting import wait_until

LEASE_SECONDS = 2
_PTRACE_SEIZE = 0x4206

# Stands in for a slow file server, in every Python process that has it on its path.
SLOW_STARTS = """
import sys, time
if "nestor.broker.node.launcher" in sys.orig_argv:
    from nestor.broker.node.launcher import posix_spawn
    def slowly(*arguments, spawn=posix_spawn.spawn):
        time.sleep(0.1)
        return spawn(*arguments)
    posix_spawn.spawn = slowly
"""


@pytest.fixture
def start(nestor, monkeypatch):
    monkeypatch.chdir(nestor.cwd)
    clients = []

    def start(cores=2, command=nestor, **keywords):
        options = ("--cores", cores, "--lease", f"{LEASE_SECONDS}s", "--grace", "0.1s")
        clients.append(connect(command.start(*options, **keywords)))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def launcher_of(client):
    children = psutil.Process(client.info()["pid"]).children()
    (launcher,) = (child for child in children if is_alive(child.pid))
    return launcher


def notes(nestor, kind):
    return [e["detail"] for e in nestor.json("events", "--brokers") if e["kind"] == kind]


@contextmanager
def unreapable(pid):
    """A parent cannot reap a killed process while its tracer has not, just as if it were stuck."""
    if ctypes.CDLL(None).ptrace(_PTRACE_SEIZE, pid, None, None):
        unavailable("needs the right to trace a process")
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            pass


def test_a_hung_launcher_is_named_and_replaced(nestor, start, gate):
    client, witness = start(), Witness(gate)
    job = client.submit(witness.command)
    ((_, first_pid),) = witness.await_starts(1)
    launcher, hung_at = launcher_of(client), time.monotonic()
    launcher.suspend()
    witness.await_starts(2)
    assert time.monotonic() - hung_at > LEASE_SECONDS
    assert not is_alive(first_pid) and not is_alive(launcher.pid)
    gate.open()
    assert (job.wait().state, job.status().attempts) == ("completed", 2)
    (note,) = notes(nestor, "launcher-hung")
    assert f"pid {launcher.pid} was silent for 2.5s" in note


def test_stop_ends_although_the_launcher_hangs_and_cannot_be_reaped(nestor, start, gate):
    client, witness = start(), Witness(gate)
    client.submit(witness.command)
    ((_, pid),) = witness.await_starts(1)
    launcher = launcher_of(client)
    with unreapable(launcher.pid):
        launcher.suspend()
        nestor("stop")
        assert not is_alive(pid)


def test_a_replacement_that_waits_for_a_stuck_task_keeps_the_lease(nestor, start, gate):
    client, witness = start(), Witness(gate)
    client.submit(witness.command)
    ((_, pid),) = witness.await_starts(1)
    with unreapable(pid):
        launcher_of(client).kill()
        witness.await_starts(2)
    assert f"(pid {pid})" in notes(nestor, "process-stuck")[0]
    assert not notes(nestor, "lease-expired")


@pytest.mark.parametrize("shape", [{"array": 32}, {"tasks": 32}], ids=["array", "tasks"])
def test_a_burst_of_slow_starts_that_outlasts_the_lease_kills_nothing(nestor, start, gate, shape):
    (nestor.cwd / "sitecustomize.py").write_text(SLOW_STARTS)
    client = start(33, env={"PYTHONPATH": str(nestor.cwd)})
    bystander, began = client.submit(gate.command), time.monotonic()
    assert client.submit(["true"], **shape).wait().state == "completed"
    assert time.monotonic() - began > 1.5 * LEASE_SECONDS
    gate.open()
    assert bystander.wait().attempts == 1
    assert not notes(nestor, "launcher-hung") and not notes(nestor, "lease-expired")


def test_a_broker_that_was_paused_with_its_launcher_does_not_blame_it(nestor, start):
    client = start()
    client.submit(["true"]).wait()
    leader, launcher = psutil.Process(client.info()["pid"]), launcher_of(client)
    leader.suspend()
    launcher.suspend()
    time.sleep(1.5 * LEASE_SECONDS)  # the pause itself
    leader.resume()
    client.info()
    launcher.resume()
    client.submit(["true"]).wait()
    assert launcher_of(client) == launcher


def test_an_attempt_ends_a_lease_after_a_sigkill_that_had_no_effect(nestor, start):
    client = start(1)
    job = client.submit(["sh", "-c", "echo $$; exec sleep 1000"])
    pid = int(wait_until(job.stdout))
    wait_until(lambda: psutil.Process(pid).name() == "sleep")
    with unreapable(pid):
        began = time.monotonic()
        client.update(job, time_limit=0.1)
        status = job.wait(30)
        assert time.monotonic() - began > LEASE_SECONDS
        assert status.state == "timeout"
        assert f"sleep (pid {pid}) had not ended 2s after SIGKILL" in status.reason
        assert client.submit(["true"]).wait().state == "completed"
        nestor("stop")
    (note,) = (note for note in notes(nestor, "process-stuck") if "attempt 1" in note)
    assert f"pid {pid}" in note


def test_an_attempt_stays_open_while_a_process_that_may_not_be_killed_runs_on(nestor, start):
    require("setpriv")
    if os.geteuid():
        unavailable("needs root, to act as another user")
    client = start(command=Nestor(nestor.cwd, ["setpriv", "--bounding-set=-kill"]))
    script = "echo $$; exec sleep 1000"
    job = client.submit(["setpriv", "--reuid=65534", "sh", "-c", script])
    pid = int(wait_until(job.stdout))
    try:
        client.update(job, time_limit=0.1)
        note, *_ = wait_until(lambda: notes(nestor, "process-stuck"))
        assert f"(pid {pid}) belongs to another user" in note
        assert job.status().state == "running"
    finally:
        os.kill(pid, signal.SIGKILL)
        state = job.wait().state
        client.stop()
    assert state == "timeout"
