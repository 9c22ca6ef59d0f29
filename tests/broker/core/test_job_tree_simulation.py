"""Seeded histories of a job tree, with the rules checked after every step.

NESTOR_TEST_SEEDS=500 runs more of them. A failure names its seed, which `simulate` replays.
"""

import os

import pytest

from nestor.broker.core.child.shrinks import Shrinks
from nestor.broker.core.events import NodeGone
from nestor.broker.core.fan_out import lending
from nestor.broker.core.jobs import ending, results
from nestor.broker.core.parent import shrink
from nestor.broker.core.parent.grant import Grant
from support.simulation import rules
from support.simulation.chaos import FAN_OUTS, JOBS, TREE, simulate
from support.simulation.rules import MACHINE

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
@pytest.mark.parametrize("users", [TREE, JOBS, FAN_OUTS], ids=["tree", "jobs", "fan-outs"])
def test_more_histories(users, seed):
    assert simulate(seed, 30, users)["steps"] > 500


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
        (JOBS, results, "_requeue", lambda _: None),  # loses an element that was interrupted
        (
            FAN_OUTS,
            lending,
            "take_all_back",
            lambda _, fan_out, lost: fan_out.loans.pop(lost.child.id),
        ),
        (JOBS, ending, "kill_parts", lambda *_: None),
    ],
)
def test_a_flaw_is_caught(monkeypatch, users, owner, name, flaw):
    monkeypatch.setattr(owner, name, flaw)
    with pytest.raises(AssertionError):
        for seed in range(6):
            simulate(seed, 40, users)


def test_an_element_that_runs_twice_at_once_is_caught(simulated):
    cluster = simulated(MACHINE)
    cluster.world.check = rules.check
    cluster.client.drain("n0")
    node = cluster.running(cluster.client.submit(["forever"])).node
    cluster.root.leader.post(NodeGone(node, "was silent, but its tasks run on", expected=False))
    with pytest.raises(AssertionError, match="is twice"):
        cluster.run(1)
