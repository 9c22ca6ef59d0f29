import math
import random
from functools import cache

import pytest

from nestor.protocol.critical_path import Step, critical_path_order, paths
from nestor.protocol.errors import RefusedError


def order(*steps):
    return [steps[position].name for position in critical_path_order(steps)]


def test_without_times_the_longest_chain_goes_first_and_ties_keep_their_order():
    steps = Step("x", None, {}), Step("b", None, {2: True}), Step("a", None, {})
    assert order(*steps) == ["a", "x", "b"]


def test_times_outweigh_counts_and_an_unknown_one_is_the_median():
    steps = [Step("a", 1, {}), Step("b", 5, {0: True}), Step("c", None, {}), Step("d", 60, {})]
    assert [path.seconds for path in paths(steps)] == [6, 5, 5, 60]
    assert order(*steps) == ["d", "a", "b", "c"]


def test_a_job_that_waits_for_a_start_runs_beside_its_prerequisite():
    steps = [Step("client", 30, {1: False}), Step("server", 20, {})]
    assert [path.seconds for path in paths(steps)] == [30, 30]
    assert order(*steps) == ["server", "client"]


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_is_ranked_by_its_longest_paths_with_prerequisites_first(seed):
    rng = random.Random(seed)
    hidden = rng.sample(range(30), 30)
    steps = [None] * 30
    for count, position in enumerate(hidden):
        earlier = rng.sample(hidden[:count], min(count, rng.randrange(4)))
        seconds = rng.choice([0, 0, 1, 2, 7, 1e18, math.inf])
        steps[position] = Step("", seconds, {each: rng.random() < 0.8 for each in earlier})

    @cache
    def longest(position):
        own = steps[position].seconds
        onward = [
            (n, step.after[position]) for n, step in enumerate(steps) if position in step.after
        ]
        return max([own, *(longest(n) + (own if for_end else 0) for n, for_end in onward)])

    ranked = critical_path_order(steps)
    assert [longest(each) for each in ranked] == sorted(map(longest, range(30)), reverse=True)
    for turn, position in enumerate(ranked):
        assert steps[position].after.keys() <= set(ranked[:turn])


def chain(length):
    return [Step(f"j{n}", None, {n + 1: True} if n + 1 < length else {}) for n in range(length)]


def test_a_deep_chain_needs_no_recursion():
    assert critical_path_order(chain(20_000)) == list(reversed(range(20_000)))


@pytest.mark.parametrize(
    ("length", "shown"),
    [
        (1, ": j0 -> j0;"),
        (3, ": j0 -> j1 -> j2 -> j0;"),
        (5000, "j8 -> j9 -> (4,989 more) -> j4999 -> j0;"),
    ],
)
def test_a_cycle_is_shown(length, shown):
    steps = chain(length)
    steps[-1] = steps[-1]._replace(after={0: True})
    with pytest.raises(RefusedError) as refusal:
        critical_path_order([*steps, Step("outside", None, {0: True})])
    assert shown in str(refusal.value)
