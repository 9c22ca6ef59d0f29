"""Giving the file system back the space of chains, in a segment that others still use."""

import ctypes
import os
from collections.abc import Iterable
from pathlib import Path

from nestor.protocol.idset import IdSet
from nestor.storage.output.segments import HEADER_BYTES, extents

_PUNCH_HOLE_KEEP_SIZE = 0x03
_BLOCK_BYTES = 4096

_fallocate = ctypes.CDLL(None).fallocate
_fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)


def erase_chains(segment: Path, firsts: Iterable[int]) -> int:
    """Returns the bytes that came back: none, on a file system that cannot punch holes."""
    try:
        descriptor = os.open(segment, os.O_RDWR)
    except FileNotFoundError:
        return 0
    try:
        blocks_before = os.fstat(descriptor).st_blocks
        dead = IdSet(sorted(each for first in firsts for each in extents(descriptor, first)))
        ranges = dead.ranges()
        # Backward, so that after a crash what is left of a chain can still be found.
        if all(_punch(descriptor, start, stop) for start, stop in reversed(ranges)):
            _punch_blank_edges(descriptor, ranges)
        return 512 * max(blocks_before - os.fstat(descriptor).st_blocks, 0)
    finally:
        os.close(descriptor)


def _punch_blank_edges(descriptor: int, ranges: list[tuple[int, int]]) -> None:
    """A hole only zeroes a block that it shares, even if the rest was erased before.

    The writer may yet set the link of any header that begins in a block, and what lies past the
    last hole may not have reached the file server. A block with neither is ours to free.
    """
    length = _BLOCK_BYTES + HEADER_BYTES
    for block in {edge - edge % _BLOCK_BYTES for bounds in ranges for edge in bounds}:
        if block + length <= ranges[-1][1] and os.pread(descriptor, length, block) == bytes(length):
            _punch(descriptor, block, block + _BLOCK_BYTES)


def _punch(descriptor: int, start: int, stop: int) -> bool:
    return bool(_fallocate(descriptor, _PUNCH_HOLE_KEEP_SIZE, start, stop - start) == 0)
