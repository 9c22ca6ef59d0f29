"""Which rows of a corrected file are rows that an array has already."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from nestor.protocol.idset import IdSet


class Table(NamedTuple):
    """The rows of an array, and the index of each."""

    rows: Sequence[Hashable]
    indexes: Sequence[int]


class Matching(NamedTuple):
    """Positions that none of these name hold the same row before and after."""

    moved: dict[int, int]  # the new position of each old one
    replaced: IdSet  # old positions whose rows are gone
    fresh: IdSet  # new positions whose rows were not there

    @property
    def affected(self) -> IdSet:
        positions = IdSet.of([*self.moved, *self.moved.values()])
        positions.update(self.replaced)
        positions.update(self.fresh)
        return positions


def match_rows(old: Table, new: Table, *, by_index: bool) -> Matching:
    """With `by_index`, a row that has another index counts as another row."""
    before, after = (
        list(zip(table.rows, table.indexes, strict=True)) if by_index else table.rows
        for table in (old, new)
    )
    spare: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for position, row in enumerate(before):
        if position >= len(after) or after[position] != row:
            spare[row].append(position)
    moved, fresh = {}, IdSet()
    for position, row in enumerate(after):
        if position < len(before) and before[position] == row:
            continue
        if spare.get(row):
            moved[spare[row].popleft()] = position
        else:
            fresh.add(position)
    return Matching(moved, IdSet.of(each for left in spare.values() for each in left), fresh)
