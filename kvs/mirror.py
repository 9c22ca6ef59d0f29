"""What one broker holds of the store in memory: some keys, all as they were at one version.

No I/O. Updates move it from version to version, and it makes the updates for the brokers below.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping

from nestor.kvs.keys import ABSENT, PAGE_BYTES, weight
from nestor.protocol.store import Commit, Stored, Update

CACHE_BYTES = 48 * 2**20
SMALL_VALUE_BYTES = 1024  # up to this size a value travels with the news of its change


def summarise(version: int, writes: Mapping[str, bytes | None]) -> Commit:
    small = {key: value for key, value in writes.items() if len(value or b"") <= SMALL_VALUE_BYTES}
    return version, small, [key for key in writes if key not in small]


class Mirror:
    def __init__(self, version: int = 0) -> None:
        self.version = version
        self._entries: OrderedDict[str, Stored] = OrderedDict()  # the least recently used first
        self._entry_bytes = 0
        self._recent: deque[tuple[Commit, int]] = deque()  # with their sizes
        self._recent_bytes = 0

    def get(self, key: str) -> Stored | None:
        """None if the key's state is not known here."""
        if stored := self._entries.get(key):
            self._entries.move_to_end(key)
        return stored

    def apply(self, update: Update) -> None:
        if update.version < self.version:
            return
        if update.start > self.version:  # commits were missed, so any key may have changed
            self._entries.clear()
            self._recent.clear()
            self._entry_bytes = self._recent_bytes = 0
        for commit in update.commits:
            if commit[0] > self.version:
                self._apply_commit(commit)
        self.version = update.version
        for key, version, value in update.entries:
            self._keep(key, (version, value))

    def update_since(self, version: int, keys: Iterable[str] = ()) -> Update:
        """For a mirror at that version, with as many of the keys as are known and fit."""
        commits = []
        for commit, _ in reversed(self._recent):
            if commit[0] <= version:
                break
            commits.append(commit)
        entries, size_bytes = [], 0
        for key in keys:
            if size_bytes < PAGE_BYTES and (stored := self.get(key)):
                entries.append((key, *stored))
                size_bytes += weight(key, stored[1])
        return Update(self.version - len(commits), self.version, commits[::-1], entries)

    def _apply_commit(self, commit: Commit) -> None:
        version, small, large = commit
        size_bytes = 0
        for key, value in small.items():
            self._keep(key, ABSENT if value is None else (version, value))
            size_bytes += weight(key, value)
        for key in large:
            self._drop(key)
            size_bytes += weight(key, None)
        self._recent.append((commit, size_bytes))
        self._recent_bytes += size_bytes
        while self._recent_bytes > PAGE_BYTES:
            self._recent_bytes -= self._recent.popleft()[1]

    def _keep(self, key: str, stored: Stored) -> None:
        self._drop(key)
        self._entries[key] = stored
        self._entry_bytes += _footprint(key, stored)
        while self._entry_bytes > CACHE_BYTES:
            self._drop(next(iter(self._entries)))

    def _drop(self, key: str) -> None:
        if stored := self._entries.pop(key, None):
            self._entry_bytes -= _footprint(key, stored)


def _footprint(key: str, stored: Stored) -> int:
    return weight(key, stored[1]) + 256  # Python's objects around them
