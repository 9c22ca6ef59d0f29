"""The files under `logs/`: what the brokers saw, beyond the events in the database.

A line is `TIME NODE job=ID KIND DETAIL`, with the time in UTC and `job=-` if it concerns no job.
A file is opened for each write, so any of them may be rotated or removed at any time.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nestor.protocol import limits
from nestor.protocol.text import printable

if TYPE_CHECKING:
    from pathlib import Path  # slow to import, and a launcher does without it

LEADER_LOG = "leader.log"
_DETAIL_CHARACTERS = 2000
_UNWRITTEN_BYTES = 2**16  # the latest lines, kept while the disk is full
_LEAST_FILE_BYTES = 2**14  # what a file counts for, which bounds their number too
_LINE = r"(\d{4}-\d\d-\d\dT[\d:.]{15}Z) (\S+) job=(-|\d+(?:_\d+)?) ([a-z-]+) (.*)\n"


class Note(NamedTuple):
    time: float  # on the leader's clock
    node: str
    job: str | None
    kind: str
    detail: str


class LogFile:
    """A file that makes way, when it is full, to NAME.1. Writing to it never fails."""

    def __init__(self, path: "Path | str", limit_bytes: int = limits.LOG_FILE_BYTES) -> None:
        self._path = path
        self._limit_bytes = limit_bytes
        self._unwritten = b""

    def write(self, *notes: Note) -> None:
        self.append(b"".join(map(_format, notes)))

    def append(self, data: bytes = b"") -> None:
        """Write this, after whatever the disk has refused before."""
        self._unwritten += data
        with contextlib.suppress(OSError):
            while self._unwritten:
                self._unwritten = self._unwritten[self._write_some(self._unwritten) :]
        if len(self._unwritten) > _UNWRITTEN_BYTES:
            # From the end of a line, which also ends any that was written only in part.
            _, newline, latest = self._unwritten[-_UNWRITTEN_BYTES:].partition(b"\n")
            self._unwritten = newline + latest

    def _write_some(self, data: bytes) -> int:
        if len(data) > self._limit_bytes:
            data = data[: data.rfind(b"\n", 0, self._limit_bytes) + 1 or self._limit_bytes]
        with contextlib.suppress(FileNotFoundError):
            if os.stat(self._path).st_size + len(data) > self._limit_bytes:
                os.replace(self._path, f"{self._path}.1")
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(descriptor, "ab", buffering=0) as file:
            return file.write(data)


class BrokerLog(LogFile):
    """The notes that one node's broker or supervisor makes in a file."""

    def __init__(self, path: "Path", node: str) -> None:
        super().__init__(path)
        self._node = node
        self.clock_offset = time.time() - time.monotonic()

    def note(self, kind: str, detail: str, job: str | None = None) -> None:
        self.write(Note(time.monotonic() + self.clock_offset, self._node, job, kind, detail))


def node_log_name(node: str) -> str:
    return f"node-{_word(node).replace('/', '_')[:200]}.log"


def read_notes(path: "Path") -> Iterator[Note]:
    """Of a file and its predecessor. A line that a crash has cut short is left out."""
    from datetime import datetime  # which the writers, one on each node, do without

    for name in f"{path}.1", path:
        with contextlib.suppress(FileNotFoundError), open(name, "rb") as file:
            for line in file:
                if match := re.fullmatch(_LINE, line.decode(errors="replace")):
                    stamp, node, job, kind, detail = match.groups()
                    with contextlib.suppress(ValueError):
                        at = datetime.fromisoformat(stamp).timestamp()
                        yield Note(at, node, None if job == "-" else job, kind, detail)


def prune(directory: "Path") -> None:
    """Remove the oldest files until the rest are within the limit for the whole directory."""
    files = []
    with contextlib.suppress(OSError):
        for path in directory.iterdir():
            with contextlib.suppress(FileNotFoundError):
                found = path.stat()
                files.append((path.name == LEADER_LOG, found.st_mtime, found.st_size, path))
    kept_bytes = 0
    for _, _, size, path in sorted(files, reverse=True):
        kept_bytes += max(size, _LEAST_FILE_BYTES)
        if kept_bytes > limits.LOG_DIRECTORY_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def _format(note: Note) -> bytes:
    second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(note.time))
    stamp = f"{second}.{int(note.time % 1 * 10**6):06}Z"
    words = (stamp, _word(note.node), f"job={note.job or '-'}", note.kind)
    return f"{' '.join(words)} {printable(note.detail[:_DETAIL_CHARACTERS])}\n".encode()


def _word(text: str) -> str:
    return printable(text).replace(" ", "_")
