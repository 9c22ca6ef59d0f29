"""Finds the processes that one test left behind, and no others.

Each test puts a mark of its own in the environment. Whatever it starts inherits the mark, even a
daemon, so tests that run side by side never see each other's processes.
"""

import contextlib
import os
import time

import psutil

MARK = "NESTOR_TEST_MARK"
_SETTLING_SECONDS = 15


def is_alive(pid):
    """A zombie counts as dead: in a container, nothing may ever reap it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def marked_processes(mark=None):
    """The living processes that this test has started, directly or not."""
    entry = f"{MARK}={mark or os.environ[MARK]}\0".encode()
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error), open(f"/proc/{pid}/environ", "rb") as file:
            if entry in file.read() and not _serves_the_test_runner(process := psutil.Process(pid)):
                found.append(process)
    return found


def kill_leaked(mark, patience_seconds=_SETTLING_SECONDS):
    """Gives the marked processes time to end, then kills them. Returns their command lines."""
    deadline = time.monotonic() + patience_seconds
    while marked_processes(mark) and time.monotonic() < deadline:
        time.sleep(0.02)
    leaked = {}
    while (processes := marked_processes(mark)) and time.monotonic() < deadline + 5:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                leaked.setdefault(process.pid, " ".join(process.cmdline())[:200])
                process.kill()
    return list(leaked.values())


def _serves_the_test_runner(process):
    return process.ppid() == os.getpid() and "resource_tracker" in process.cmdline()[-1]
