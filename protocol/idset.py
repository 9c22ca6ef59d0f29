"""Sets of integers kept as ranges, so that a million consecutive ones cost what one does."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class IdSet:
    __slots__ = ("_bounds", "_size")

    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        # Ascending starts and stops, in turn: an id is a member if an odd number are not above it.
        self._bounds: list[int] = []
        self._size = 0
        for start, stop in ranges:
            self.add_range(start, stop)

    @classmethod
    def below(cls, stop: int) -> "IdSet":
        ids = cls()
        if stop > 0:
            ids._bounds, ids._size = [0, stop], stop
        return ids

    @classmethod
    def of(cls, ids: Iterable[int]) -> "IdSet":
        return cls((member, member + 1) for member in sorted(ids))

    def __len__(self) -> int:
        return self._size

    def __contains__(self, member: int) -> bool:
        return bisect_right(self._bounds, member) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.ranges():
            yield from range(start, stop)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdSet) and self._bounds == other._bounds

    def __repr__(self) -> str:
        return f"IdSet({self.ranges()})"

    def __and__(self, other: "IdSet") -> "IdSet":
        few, many = (self, other) if len(self._bounds) < len(other._bounds) else (other, self)
        both = IdSet()
        for start, stop in few.ranges():
            both._bounds += many._bounds_within(start, stop)
        both._size = sum(both._bounds[1::2]) - sum(both._bounds[::2])
        return both

    def __sub__(self, other: "IdSet") -> "IdSet":
        rest = self.copy()
        rest.subtract(other)
        return rest

    def copy(self) -> "IdSet":
        twin = IdSet()
        twin._bounds, twin._size = self._bounds.copy(), self._size
        return twin

    def ranges(self) -> list[tuple[int, int]]:
        return list(zip(self._bounds[::2], self._bounds[1::2], strict=True))

    def within(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The ranges of members from `start` up to `stop`."""
        cut = self._bounds_within(start, stop)
        return list(zip(cut[::2], cut[1::2], strict=True)) if start < stop else []

    def first(self, count: int) -> "IdSet":
        """The lowest `count` members."""
        found = IdSet()
        for start, stop in self.ranges():
            found.add_range(start, min(stop, start + count - len(found)))
        return found

    def lowest(self) -> int:
        return self._bounds[0]

    def pop_lowest(self) -> int:
        bounds = self._bounds
        lowest = bounds[0]
        if lowest + 1 == bounds[1]:
            del bounds[:2]
        else:
            bounds[0] = lowest + 1
        self._size -= 1
        return lowest

    def add(self, member: int) -> None:
        self.add_range(member, member + 1)

    def discard(self, member: int) -> None:
        if self._bounds and member == self._bounds[0]:
            self.pop_lowest()
        else:
            self.discard_range(member, member + 1)

    def add_range(self, start: int, stop: int) -> None:
        self._paint(start, stop, member=True)

    def discard_range(self, start: int, stop: int) -> None:
        self._paint(start, stop, member=False)

    def update(self, other: "IdSet") -> None:
        for start, stop in other.ranges():
            self.add_range(start, stop)

    def subtract(self, other: "IdSet") -> None:
        for start, stop in other.ranges():
            self.discard_range(start, stop)

    def _bounds_within(self, start: int, stop: int) -> list[int]:
        low, high = bisect_right(self._bounds, start), bisect_left(self._bounds, stop)
        return [start] * (low % 2) + self._bounds[low:high] + [stop] * (high % 2)

    def _paint(self, start: int, stop: int, *, member: bool) -> None:
        if start >= stop:
            return
        low, high = bisect_left(self._bounds, start), bisect_right(self._bounds, stop)
        covered = [start] * (low % 2) + self._bounds[low:high] + [stop] * (high % 2)
        self._size += (stop - start) * member - (sum(covered[1::2]) - sum(covered[::2]))
        self._bounds[low:high] = [start] * (low % 2 != member) + [stop] * (high % 2 != member)
