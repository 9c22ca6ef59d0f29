"""An array's indexes and items.

Users name an element by its *index*. Inside Nestor it has a *position*, counted from 0 without
gaps, so that any run of neighbouring elements is one range whatever the step.
"""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.idset import IdSet

Ranges = tuple[tuple[int, int, int], ...]  # first, last, step

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")


def parse_indexes(text: str) -> Ranges:
    ranges = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match:
            raise RefusedError(
                f"{text!r:.60} is not a range of indexes; write 1-100, 1-100:5 or 1,5,9"
            )
        first, last, step = match.groups()
        if step and not int(step):
            raise RefusedError(f"the range {match[0]} is empty; give a step of at least 1")
        ranges.append((int(first), int(last or first), int(step or 1)))
    return tuple(sorted(ranges))


def as_ranges(indexes: Iterable[int]) -> Ranges:
    """Rising indexes, with neighbours joined."""
    return tuple((start, stop - 1, 1) for start, stop in IdSet.of(indexes).ranges())


class Indexes:
    """Converts between the indexes and the positions of one array."""

    def __init__(self, ranges: Ranges) -> None:
        for first, last, step in ranges:
            if not 0 <= first <= last < 2**62 or step < 1:
                raise RefusedError(f"the array range {first}-{last}:{step} is empty; count upward")
        self._ranges = [range(first, last + 1, step) for first, last, step in ranges]
        for earlier, later in pairwise(self._ranges):
            if later.start <= earlier[-1]:
                raise RefusedError(f"the array's ranges overlap at index {later.start}")
        self._firsts = [indexes.start for indexes in self._ranges]
        self._offsets = [0, *accumulate(map(len, self._ranges))]
        self.size = self._offsets[-1]
        if self.size > limits.ARRAY_ELEMENTS:
            raise RefusedError(
                f"an array of {self.size:,} elements is over the limit of "
                f"{limits.ARRAY_ELEMENTS:,}; split it"
            )

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges)

    def index(self, position: int) -> int:
        which = bisect_right(self._offsets, position) - 1
        return self._ranges[which][position - self._offsets[which]]

    def position(self, index: int) -> int | None:
        position = self._count_below(index)
        return position if position < self.size and self.index(position) == index else None

    def positions(self, ranges: Ranges) -> IdSet:
        """The positions of those of the given indexes that the array has."""
        found = IdSet()
        for first, last, step in ranges:
            start, stop = self._count_below(first), self._count_below(last + 1)
            if step == 1 or start >= stop or self._are_in_step(start, stop, first, step):
                found.add_range(start, stop)
            else:
                found.update(
                    IdSet.of(p for p in range(start, stop) if (self.index(p) - first) % step == 0)
                )
        return found

    def ranges(self, positions: IdSet) -> Ranges:
        """The indexes at the given positions."""
        found = []
        for start, stop in positions.ranges():
            while start < stop:
                which = bisect_right(self._offsets, start) - 1
                indexes, offset = self._ranges[which], self._offsets[which]
                end = min(stop, offset + len(indexes))
                found.append((indexes[start - offset], indexes[end - offset - 1], indexes.step))
                start = end
        return tuple(found)

    def _are_in_step(self, start: int, stop: int, first: int, step: int) -> bool:
        """Whether every index at these positions is `first` plus a multiple of `step`."""
        which = bisect_right(self._offsets, start) - 1
        in_one_range = stop <= self._offsets[which + 1]
        return in_one_range and not (
            self._ranges[which].step % step or (self.index(start) - first) % step
        )

    def _count_below(self, index: int) -> int:
        which = bisect_right(self._firsts, index) - 1
        if which < 0:
            return 0
        indexes = self._ranges[which]
        below = range(indexes.start, min(index, indexes.stop), indexes.step)
        return self._offsets[which] + len(below)


def pack_items(rows: Sequence[Sequence[bytes]]) -> bytes:
    """Rows of equal length as one blob. No argument can hold a NUL, so NULs end the cells."""
    blob = b"".join(b"\0".join(row) + b"\0" for row in rows)
    if blob.count(b"\0") != sum(map(len, rows)):
        raise RefusedError("an item holds a NUL byte, which no program can take as an argument")
    return blob


class Items:
    """The lines or rows of an array, read out of their blob on demand."""

    def __init__(self, blob: bytes, columns: Sequence[str]) -> None:
        self._blob = blob
        self._width = len(columns) or 1
        row = re.compile(rb"(?:[^\0]*\0){%d}" % self._width)
        self._starts = array("L", [0])
        while match := row.match(blob, self._starts[-1]):
            self._starts.append(match.end())

    def __len__(self) -> int:
        return len(self._starts) - 1

    def row(self, position: int) -> list[bytes]:
        return self._blob[self._starts[position] : self._starts[position + 1] - 1].split(b"\0")
