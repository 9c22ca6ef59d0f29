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


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def describe_exit(returncode: int) -> str:
    if returncode < 0:
        return f"killed by {signal_name(-returncode)}"
    return f"exited with status {returncode}"


def kill_adopted(spare: Iterable[int] = ()) -> None:
    """Kill and reap all children of this subreaper but `spare`, and theirs as they are adopted."""
    spared = set(spare)
    while True:
        tree = ProcessTree()
        children = [pid for pid in tree.children(os.getpid()) if pid not in spared]
        if not children:
            return
        send_signal(tree.with_descendants(children), signal.SIGKILL)
        for pid in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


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
