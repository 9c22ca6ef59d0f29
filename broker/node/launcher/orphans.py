"""Which processes the launcher has adopted, at a cost that suits asking after every task.

The kernel does not announce an adoption, and not every kernel lists a process's children. But
pids are handed out in order, so only those since the last look are new, and waitid() tells
whether one of them is our child.
"""

import os
import time
from collections.abc import Container

from nestor.broker.processes import all_pids, lineage_of, parent_of

# Beyond either of these the pids may have wrapped around, or a listing is cheaper.
_MAX_GAP_SECONDS = 1.0
_MAX_GAP_PIDS = 1024
# Tracing a process's ancestry is dear, and most are gone before it would have paid.
_MAX_UNSORTED = 32


class Orphans:
    def __init__(self) -> None:
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY)
        self._last_pid = self._newest_pid()
        self._looked_at = time.monotonic()
        self._unrelated = set(all_pids())
        self._descendants: set[int] = set()
        self._unsorted: set[int] = set()
        self.adopted: dict[int, tuple[int, bytes]] = {}  # the session and the lineage of each

    def look(self, tasks: Container[int]) -> None:
        self._unsorted.update(pid for pid in self._new_pids() if pid not in tasks)
        for candidates in (self._unsorted, self._descendants):
            for pid in list(candidates):
                if not _exists(pid):
                    candidates.remove(pid)
                elif _is_our_child(pid):
                    candidates.remove(pid)
                    self.adopted[pid] = (os.getsid(pid), lineage_of(pid))
        if len(self._unsorted) > _MAX_UNSORTED:
            while self._unsorted:
                pid = self._unsorted.pop()
                (self._descendants if _descends_from_us(pid) else self._unrelated).add(pid)

    def reaped(self, pid: int) -> None:
        self.adopted.pop(pid, None)

    def _newest_pid(self) -> int:
        return int(os.pread(self._loadavg, 128, 0).rpartition(b" ")[2])

    def _new_pids(self) -> range | set[int]:
        last, looked_at = self._last_pid, self._looked_at
        self._last_pid, self._looked_at = self._newest_pid(), time.monotonic()
        if (
            0 <= self._last_pid - last < _MAX_GAP_PIDS
            and self._looked_at - looked_at < _MAX_GAP_SECONDS
        ):
            return range(last + 1, self._last_pid + 1)
        living = set(all_pids())
        self._unrelated &= living
        return living - self._unrelated - self._descendants - self.adopted.keys()


def _exists(pid: int) -> bool:
    try:
        os.getsid(pid)
    except OSError:
        return False
    return True


def _is_our_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _descends_from_us(pid: int) -> bool:
    ancestor = parent_of(pid)
    while ancestor and ancestor != os.getpid():
        ancestor = parent_of(ancestor)
    return ancestor != 0  # None: an ancestor has just died, so it may be ours
