"""What a launcher notes about a file that a task writes itself, so that `logs` can show it.

The notes are chunks in the attempt's chain (segments.py). They say where the file is, let a reader
tell whether it still holds that attempt's output, and keep its end when that may be overwritten.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from zlib import crc32

from nestor.protocol.wire import Codec

KEPT_BYTES = 64 * 2**10
_CHECKED_BYTES = 4096  # at each end


class Opened(NamedTuple):
    stream: int
    path: bytes
    earlier_end: bytes  # of what an earlier attempt had left there


class Closed(NamedTuple):
    stream: int
    size_bytes: int
    checksum: int
    end: bytes  # kept only if the attempt did not complete


FILE_NOTES: Codec[Opened | Closed] = Codec({0: Opened, 1: Closed})


class WrittenFile(NamedTuple):
    descriptor: int
    size_bytes: int

    def checksum(self) -> int:
        first = os.pread(self.descriptor, min(_CHECKED_BYTES, self.size_bytes), 0)
        return crc32(self.end(_CHECKED_BYTES), crc32(first))

    def end(self, size_bytes: int = KEPT_BYTES) -> bytes:
        size_bytes = min(size_bytes, self.size_bytes)
        return os.pread(self.descriptor, size_bytes, self.size_bytes - size_bytes)


@contextmanager
def reading(path: bytes) -> Iterator[WrittenFile]:
    """Raises OSError for a pipe or a device, as reading one would take what is meant for others."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "it is not a regular file")
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield WrittenFile(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)
