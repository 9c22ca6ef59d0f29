"""The table of an attempt's states, and the invariants that `validate` holds it to."""

import re

import pytest

from nestor.broker.core.model import attempt as attempts
from nestor.broker.core.model.attempt import ENDED, NEW, TRANSITIONS, AttemptState


def reachable_from(state):
    found, todo = set(), [state]
    while todo:
        if (state := todo.pop()) not in found:
            found.add(state)
            todo += TRANSITIONS[state].values()
    return found


def test_every_state_can_be_reached_and_leads_to_the_end():
    assert reachable_from(NEW) == set(AttemptState)
    assert all(ENDED in reachable_from(state) for state in AttemptState)


def test_no_attempt_comes_back_to_a_state_that_it_has_left():
    for state, row in TRANSITIONS.items():
        assert not any(state in reachable_from(after) for after in set(row.values()) - {state})


def test_every_state_is_explained():
    assert re.findall(r"^([A-Z_]{3,}) ", attempts.__doc__, re.M) == [s.name for s in AttemptState]


@pytest.fixture
def running(simulated):
    cluster = simulated(nodes=2, cores=1)
    cluster.running(cluster.client.submit(["forever"], array=3))
    leader = cluster.root.leader
    return leader, next(iter(leader.state.attempts.values()))


def test_a_transition_that_is_not_in_the_table_is_a_bug(running):
    with pytest.raises(AssertionError, match="that is running cannot place"):
        running[1].transition(attempts.PLACE)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda state, attempt: attempt.job.progress.ready.add(attempt.position), "offers"),
        (lambda state, attempt: attempt.job.progress.delayed.update({0: "why"}), "two places"),
        (lambda state, attempt: attempt.job.progress.unfinished.add(7), "is lost"),
        (lambda state, attempt: attempt.job.progress.counts.update(failed=1), "miscounts"),
        (lambda state, attempt: attempt.open_nodes.clear(), "no part left"),
        (lambda state, attempt: state.nodes[attempt.nodes[0]].attempts.clear(), "lacks"),
        (lambda state, attempt: setattr(attempt, "run", None), "not freed"),
        (lambda state, attempt: attempt.standby_queue.waiting.update(n0=1), "miscounted"),
        (lambda state, attempt: setattr(state.nodes["n1"], "is_silent", True), "wrong use"),
    ],
)
def test_validation_finds_damage(running, damage, complaint):
    leader, attempt = running
    damage(leader.state, attempt)
    with pytest.raises(AssertionError, match=complaint):
        leader.core.validate()
