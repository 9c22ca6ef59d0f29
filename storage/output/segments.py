"""Segment files, which hold the output of a node's tasks.

A launcher appends the chunks of all its tasks to one file. The chunks of one part form a chain:
each header gets the offset of the next chunk once that is written. The first offset is all that
a reader needs, whether or not the writer still lives, and checksums show what a power loss took.
"""

import os
import struct
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any
from zlib import crc32

from nestor.protocol.invocation import STDERR, STDOUT
from nestor.protocol.output_page import OutputPage

FILE_NOTE = 3  # a chunk that is no output, but says where that went; see output_files.py
SEGMENT_BYTES = 256 * 2**20  # beyond this, new chains begin in a new file
PAGE_BYTES = 2**20

_HEADER = struct.Struct("<QIIIB")  # next chunk, size, checksum, rank, stream
HEADER_BYTES = _HEADER.size
_LINK = struct.Struct("<Q")
_MAX_CHUNK_BYTES = 2**24


class Segment:
    def __init__(self, directory: str, name: str) -> None:
        self.name = name
        self.descriptor = os.open(f"{directory}/{name}", os.O_WRONLY | os.O_CREAT, 0o600)
        self.size_bytes = 0

    def __del__(self) -> None:
        if hasattr(self, "descriptor"):
            os.close(self.descriptor)


class Chain:
    """The output of one part, being written."""

    __slots__ = ("_last", "first", "segment")

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.first = segment.size_bytes
        self._last: int | None = None

    def append(self, rank: int, stream: int, data: bytes) -> None:
        segment = self.segment
        offset = segment.size_bytes
        chunk = _HEADER.pack(0, len(data), crc32(data, stream), rank, stream) + data
        written = 0
        while written < len(chunk):
            written += os.pwrite(segment.descriptor, chunk[written:], offset + written)
        segment.size_bytes += len(chunk)
        if self._last is not None:
            os.pwrite(segment.descriptor, _LINK.pack(offset), self._last)
        self._last = offset


class SegmentWriter:
    def __init__(self, directory: str, prefix: str) -> None:
        self._directory = directory
        self._prefix = prefix
        self._count = 0
        self._current: Segment | None = None

    def new_chain(self) -> Chain:
        if self._current is None or self._current.size_bytes > SEGMENT_BYTES:
            self._count += 1
            self._current = Segment(self._directory, f"{self._prefix}-{self._count}")
        return Chain(self._current)


def read_pages(
    directory: os.PathLike[str], cursors: Sequence[Sequence[Any]], last_bytes: int | None = None
) -> list[OutputPage]:
    """Read on from each cursor in turn, about `PAGE_BYTES` in all.

    A cursor is a segment, an offset in it, and whether the chunk there has been read.
    With `last_bytes`, a page has just the chunks that hold so much of each stream's end.
    """
    pages = []
    budget = PAGE_BYTES
    descriptors: dict[str, int] = {}
    try:
        for segment, offset, consumed in cursors:
            try:
                if segment not in descriptors:
                    path = os.path.join(directory, os.path.basename(segment))
                    descriptors[segment] = os.open(path, os.O_RDONLY)
                if last_bytes is None or consumed or budget <= 0:
                    page = _read_page(descriptors[segment], offset, consumed, budget)
                else:
                    page = _read_end(descriptors[segment], offset, last_bytes)
            except FileNotFoundError:
                page = OutputPage((), offset, consumed, more=False)
            budget -= sum(_HEADER.size + len(data) for _, _, data in page.chunks)
            pages.append(page)
    finally:
        for descriptor in descriptors.values():
            os.close(descriptor)
    return pages


def extents(descriptor: int, offset: int) -> Iterator[tuple[int, int]]:
    """Where each chunk starts and stops, of the chain that begins at `offset`."""
    for start, size, _ in _headers(descriptor, offset):
        yield start, start + HEADER_BYTES + size


def _headers(descriptor: int, offset: int) -> Iterator[tuple[int, int, int]]:
    """The offset, the size and the stream of each chunk."""
    while len(header := os.pread(descriptor, HEADER_BYTES, offset)) == HEADER_BYTES:
        following, size, _, _, stream = _HEADER.unpack(header)
        if stream not in (STDOUT, STDERR, FILE_NOTE):
            return
        yield offset, size, stream
        if following <= offset:
            return
        offset = following


def _read_end(descriptor: int, first: int, last_bytes: int) -> OutputPage:
    kept: defaultdict[int, deque[tuple[int, int]]] = defaultdict(deque)
    kept_bytes: defaultdict[int, int] = defaultdict(int)
    for offset, size, stream in _headers(descriptor, first):
        kept[stream].append((offset, size))
        kept_bytes[stream] += size
        while stream != FILE_NOTE and kept_bytes[stream] - kept[stream][0][1] > last_bytes:
            kept_bytes[stream] -= kept[stream].popleft()[1]
    offsets = sorted(offset for chunks in kept.values() for offset, _ in chunks)
    chunks = [chunk for at in offsets for chunk in _read_page(descriptor, at, False, 1).chunks]
    return OutputPage(chunks, offsets[-1] if offsets else first, bool(offsets), more=False)


def _read_page(descriptor: int, offset: int, consumed: bool, budget: int) -> OutputPage:
    chunks: list[tuple[int, int, bytes]] = []
    candidate, skip = offset, consumed
    while budget > 0:
        header = os.pread(descriptor, _HEADER.size, candidate)
        if len(header) < _HEADER.size:
            break
        following, size, checksum, rank, stream = _HEADER.unpack(header)
        if not skip:
            data = os.pread(descriptor, min(size, _MAX_CHUNK_BYTES), candidate + _HEADER.size)
            if not data or crc32(data, stream) != checksum:
                break
            chunks.append((rank, stream, data))
            offset, consumed = candidate, True
            budget -= _HEADER.size + size
        if following <= candidate:
            break
        candidate, skip = following, False
    return OutputPage(chunks, offset, consumed, more=budget <= 0)
