"""Finding and killing the processes that tasks leave behind.

Every task carries a mark in its environment, which its descendants inherit. The marks of a child
instance's tasks begin with the child's own, so each level can find all that is below it.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable

LINEAGE = b"NESTOR_LINEAGE"
EXIT_SECONDS = 1.0  # how long a process that is exiting waits for those that it has killed

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def become_subreaper() -> None:
    """Adopt orphaned descendants, which would otherwise go to init."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def parent_of(pid: int) -> int | None:
    stat = _read_proc(pid, "stat")
    return int(stat.rpartition(b")")[2].split()[1]) if stat else None


def name_of(pid: int) -> str:
    """Of its program; empty if it has ended."""
    name, _, rest = _read_proc(pid, "stat").partition(b"(")[2].rpartition(b") ")
    return "" if rest.startswith(b"Z") else name.decode(errors="replace")


def describe_processes(pids: list[int]) -> str:
    """Such as `sleep (pid 12), cp (pid 14)`. Beyond three, they are only counted."""
    names = [
        f"{_read_proc(pid, 'comm').decode(errors='replace').strip()} (pid {pid})"
        for pid in pids[:3]
    ]
    return ", ".join(names) + (f" and {len(pids) - 3} more" if pids[3:] else "")


def lineage_of(pid: int) -> bytes:
    environment = b"\0" + _read_proc(pid, "environ")
    return environment.partition(b"\0" + LINEAGE + b"=")[2].partition(b"\0")[0]


def _read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""  # gone, or another user's


class ProcessTree:
    """Who was whose parent at one moment."""

    def __init__(self) -> None:
        self._children = defaultdict(list)
        for pid in all_pids():
            self._children[parent_of(pid)].append(pid)

    def children(self, pid: int) -> list[int]:
        return self._children.get(pid, [])

    def with_descendants(self, roots: Iterable[int]) -> list[int]:
        found = list(roots)
        for pid in found:
            found.extend(self.children(pid))
        return found


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def refuses_signals(pid: int) -> bool:
    """Whether it has become another user's, as under `sudo`."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def describe_exit(returncode: int) -> str:
    if returncode < 0:
        return f"killed by {signal_name(-returncode)}"
    return f"exited with status {returncode}"


def kill_adopted(patience_seconds: float = EXIT_SECONDS) -> list[int]:
    """Kill and reap all children of this subreaper, and theirs as they are adopted.

    If none of them ends for `patience_seconds`, this gives up and returns those that are left.
    """
    deadline = time.monotonic() + patience_seconds
    while children := (tree := ProcessTree()).children(os.getpid()):
        send_signal(tree.with_descendants(children), signal.SIGKILL)
        while not [pid for pid in children if _reap(pid)]:
            if time.monotonic() > deadline:
                # One of them may have forked just before the first signal.
                send_signal(ProcessTree().with_descendants(children), signal.SIGKILL)
                return children
            time.sleep(0.002)
        deadline = time.monotonic() + patience_seconds
    return []


def _reap(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    except ChildProcessError:
        return True


def kill_marked(mark: bytes, patience_seconds: float = 5.0) -> None:
    """Kill the tasks that outlived both their launcher and their broker."""
    deadline = time.monotonic() + patience_seconds
    while marked := [pid for pid in all_pids() if mark in lineage_of(pid)]:
        send_signal(ProcessTree().with_descendants(marked), signal.SIGKILL)
        if time.monotonic() > deadline:
            return
        time.sleep(0.01)


def command_lineage(generation: str) -> bytes:
    """Marks COMMAND's processes, so that the leader can end them if the supervisor is killed."""
    return os.environb.get(LINEAGE, b"") + b"/command.%s/" % generation.encode()
