"""Seeded histories of a job tree, with the rules checked after every step.

NESTOR_TEST_SEEDS=500 runs more of them. A failure names its seed, which `simulate` replays.
"""

import functools
import os

import pytest

from nestor.broker.core.child import own_grant
from nestor.broker.core.parent import grants
from support.tree_simulation.chaos import simulate

QUICK = range(6)
SEEDS = range(int(os.environ.get("NESTOR_TEST_SEEDS", len(QUICK))))

history = functools.cache(simulate)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rules_hold_and_nothing_is_lost(seed):
    assert history(seed)["steps"] > 1000


def test_the_quick_histories_reach_every_level():
    seen = {what for seed in QUICK for what in history(seed)}
    changes = {(depth, kind) for depth in range(4) for kind in ("grown", "shrunk", "grow-denied")}
    assert seen >= {*changes, (0, "recalled"), (1, "recalled"), (1, "node-lost"), "adopted"}


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_cores_that_are_kept_for_a_successor_always_come_back(seed):
    assert simulate(seed, seconds=20, chains=True)["kept for a successor"]


def test_a_seed_replays():
    assert simulate(3, seconds=10) == simulate(3, seconds=10)


@pytest.mark.parametrize(
    ("module", "name", "flaw"),
    [
        (own_grant, "_excess", lambda *_: grants.Allocation()),  # gives back what is still in use
        (grants, "is_settled", lambda attempt, after=0: attempt.tenancy.version > after),
        (grants, "_free", lambda *_: None),  # loses what was given back
    ],
)
def test_a_flaw_is_caught(monkeypatch, module, name, flaw):
    monkeypatch.setattr(module, name, flaw)
    with pytest.raises(AssertionError):
        for seed in QUICK:
            simulate(seed)
