import random

import pytest

from nestor.protocol.idset import IdSet


def scattered(rng):
    return {n for _ in range(4) for low in [rng.randrange(40)] for n in range(low, low + 5)}


@pytest.mark.parametrize("seed", range(20))
def test_behaves_like_a_set(seed):
    rng = random.Random(seed)
    ids, model = IdSet(), set()
    for _ in range(100):
        other = scattered(rng)
        assert set(ids & IdSet.of(other)) == model & other
        assert set(ids - IdSet.of(other)) == model - other
        step = rng.choice(["update", "subtract", "add", "discard", "pop"])
        if step == "update":
            ids.update(IdSet.of(other))
            model |= other
        elif step == "subtract":
            ids.subtract(IdSet.of(other))
            model -= other
        elif step != "pop":
            member = rng.randrange(45)
            getattr(ids, step)(member)
            getattr(model, step)(member)
        elif model:
            assert ids.pop_lowest() == min(model)
            model.remove(min(model))
        assert (list(ids), len(ids)) == (sorted(model), len(model))
        assert ids == IdSet.of(model)
        assert list(ids.first(7)) == sorted(model)[:7]
        assert [n for n in range(45) if n in ids] == sorted(model)


def test_neighbours_merge_into_one_range():
    ids = IdSet([(0, 10**9), (10**9 + 1, 2 * 10**9)])
    ids.add(10**9)
    assert ids.ranges() == [(0, 2 * 10**9)]
