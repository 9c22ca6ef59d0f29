"""Running a captured script as if it were where it was submitted from.

A script finds its neighbours through its own path: Python its modules, a shell `dirname "$0"`.
No interpreter can be told another path than the one that it reads, and the original may be edited
at any moment. So a hidden copy stands beside the original for as long as the script runs.
"""

import os
from collections import Counter
from contextlib import suppress

from nestor.protocol.spec import digest


class CapturedScripts:
    """The copies that one process has placed. Each goes when its last user has ended."""

    def __init__(self, owner: bytes) -> None:
        """`owner` is the same after a crash, so that the next run removes what that has left."""
        self._owner = owner
        self._users: Counter[bytes] = Counter()
        self._files: dict[bytes, list[bytes]] = {}

    def place(self, stored: bytes, original: bytes) -> bytes:
        """The path to run, which the caller hands to `release` afterwards."""
        prefix = b".nestor-%s-" % digest(self._owner + stored + original)[:6].hex().encode()
        path = _beside(original, prefix)
        if path not in self._users:
            with open(stored, "rb") as file:
                text = file.read()
            self._files[path] = []
            try:
                self._write(text, path, _beside(os.path.realpath(original), prefix))
            except OSError:
                self._remove(path)
                # Nobody edits a script where we may not write, so the original will mostly do.
                return original if _runs_as(original, text) else stored
        self._users[path] += 1
        return path

    def release(self, path: bytes) -> None:
        if self._users[path] > 1:
            self._users[path] -= 1
        elif self._users.pop(path, 0):
            self._remove(path)

    def release_all(self) -> None:
        while self._users:
            self._remove(self._users.popitem()[0])

    def _write(self, text: bytes, path: bytes, target: bytes) -> None:
        """The copy of a link is a link too, since some scripts follow it and others do not."""
        self._files[path] = [path, target]
        self._remove_files(path)
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
            file.write(text)
        if not os.path.exists(path):
            os.symlink(target, path)
        if not os.access(path, os.X_OK):
            raise PermissionError("the file system is mounted with noexec")

    def _remove(self, path: bytes) -> None:
        self._remove_files(path)
        del self._files[path]

    def _remove_files(self, path: bytes) -> None:
        for each in self._files[path]:
            with suppress(OSError):
                os.unlink(each)


def _beside(path: bytes, prefix: bytes) -> bytes:
    folder, name = os.path.split(path)
    return os.path.join(folder, prefix + name)


def _runs_as(path: bytes, text: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(text) + 1) == text and os.access(path, os.X_OK)
    return False
