"""Seeded histories of a job tree, with the rules checked after every step.

NESTOR_TEST_SEEDS=500 runs more of them. A failure names its seed, which `simulate` replays.
"""

import os

import pytest

from nestor.broker.core.child.shrinks import Shrinks
from nestor.broker.core.fan_out import lending
from nestor.broker.core.jobs import ending, results
from nestor.broker.core.parent import shrink
from nestor.broker.core.parent.grant import Grant
from support.simulation.chaos import JOBS, TREE, simulate

MORE_SEEDS = range(100, 100 + int(os.environ.get("NESTOR_TEST_SEEDS", 1)))


def never_reached(wanted, users, seconds):
    """Run a few histories, and then as many more as it takes to reach all that is wanted."""
    for seed in range(25):
        wanted -= {*+simulate(seed, seconds, users)}
        if seed >= 2 and not wanted:
            break
    return wanted


def test_the_rules_hold_at_every_level_of_a_tree():
    changes = {(depth, kind) for depth in range(4) for kind in ("grown", "shrunk", "grow-denied")}
    wanted = {*changes, (0, "recalled"), (1, "recalled"), (1, "node-lost"), "adopted grants"}
    assert not never_reached(wanted, TREE, 60)


def test_no_job_is_lost_or_runs_twice_at_once():
    kinds = ("retrying", "timeout", "held", "updated", "requeued", "instance-paused")
    wanted = {*((0, kind) for kind in kinds), "kept for a successor", "FilesWritten"}
    wanted |= {"retried", "stood by", "ran in a fan-out", "cancelled with its client"}
    assert not never_reached(wanted, JOBS, 30)


@pytest.mark.parametrize("seed", MORE_SEEDS)
@pytest.mark.parametrize("users", [TREE, JOBS], ids=["tree", "jobs"])
def test_more_histories(users, seed):
    assert simulate(seed, 60, users)["steps"] > 1000


def test_a_seed_replays():
    assert simulate(3, 5, TREE | JOBS) == simulate(3, 5, TREE | JOBS)


@pytest.mark.parametrize(
    ("users", "owner", "name", "flaw"),
    [
        (TREE, Shrinks, "_is_unused", lambda *_: True),  # gives back what is still in use
        (
            TREE,
            Grant,
            "is_settled",
            lambda grant, after=0: grant.version > after,
        ),  # before its sync
        (TREE, shrink, "_free", lambda *_: None),  # loses what was given back
        (JOBS, results, "on_withdrawn", lambda *_: None),  # loses an element that stood by
        (
            {"fan_out": 1, "submit": 1},
            lending,
            "take_inventory",
            lambda _, loans, *__: vars(loans).update(needs_inventory=0),
        ),
        (JOBS, ending, "kill_parts", lambda *_: None),
    ],
)
def test_a_flaw_is_caught(monkeypatch, users, owner, name, flaw):
    monkeypatch.setattr(owner, name, flaw)
    with pytest.raises(AssertionError):
        for seed in range(6):
            simulate(seed, 40, users)
