import pytest

from nestor.protocol.arrays import Indexes, Items, pack_items, parse_indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.idset import IdSet


def test_indexes_and_positions_convert_both_ways():
    indexes = Indexes(parse_indexes("20-22, 1-10:3,15"))
    listed = [1, 4, 7, 10, 15, 20, 21, 22]
    assert [indexes.index(position) for position in range(indexes.size)] == listed
    assert [indexes.position(index) for index in (1, 2, 15, 22, 23)] == [0, None, 4, 7, None]
    assert list(indexes.positions(parse_indexes("4-21:2"))) == [1, 3, 5]
    some = IdSet.of([1, 2, 4, 6, 7])
    assert indexes.positions(indexes.ranges(some)) == some


@pytest.mark.parametrize(
    ("text", "cause"),
    [("5-1", "empty"), ("1-5:0", "empty"), ("1-5,3", "overlap"), ("1-999999999999", "limit")],
)
def test_bad_ranges_are_refused(text, cause):
    with pytest.raises(RefusedError, match=cause):
        Indexes(parse_indexes(text))


def test_items_come_back_exactly():
    rows = [[b"", b"a b"], [b"\xff\n", b""]]
    items = Items(pack_items(rows), ["x", "y"])
    assert [items.row(position) for position in range(len(items))] == rows


def test_a_long_stepped_range_converts_as_one():
    ranges = parse_indexes("1-199999999:2")
    assert Indexes(ranges).positions(ranges).ranges() == [(0, 10**8)]
