"""Cores that wait for a sync, so that a successor gets them, when their node goes meanwhile."""

import pytest

from nestor.broker.core import core
from nestor.broker.core.jobs import admission, commits, reports
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import members, recovery
from nestor.protocol.orders import Ended, Started
from nestor.protocol.settings import Settings
from nestor.protocol.shape import Shape
from nestor.protocol.spec import Dependency, JobSpec, pack_spec
from nestor.protocol.wire import pack
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher
from nestor.storage.jobs.loading import Intake, Standing, StoredJob
from support.scheduling import node

FIRST, SUCCESSOR, LATER = 1, 2, 3
NODE = node("only", cores=1)


def sync(state):
    core.advance(state)
    commits.on_synced(state, commits.collect(state))
    core.advance(state)


def started(state):
    return [attempt.job.id for attempt in state.attempts.values()]


@pytest.fixture
def state():
    """The first job has just ended, and its core is held."""
    dispatcher = Dispatcher(ResourceGraph([]))
    state = State(Settings("/state"), dispatcher, ResourceGraph, epoch=1, now=0, python=b"python")
    after, spec = Dependency("afterok", FIRST), JobSpec(Shape(), b"/", b"none")
    blobs = {b"plain": pack_spec(spec), b"after": pack_spec(spec._replace(dependencies=(after,)))}
    specs = {FIRST: b"plain", SUCCESSOR: b"after", LATER: b"plain"}
    jobs = [StoredJob(job, digest, pack((b"true",)), 0) for job, digest in specs.items()]
    standings = {after: Standing("pending", started=False)}
    admission.admit(state, Intake(jobs, blobs | {b"none": pack({})}, standings))
    members.arrive(state, NODE)
    state.open = True
    sync(state)
    (attempt,) = state.attempts
    reports.on_report(state, NODE.name, Started(attempt, 0))
    reports.on_report(state, NODE.name, Ended(attempt, 1, "completed"))
    core.advance(state)
    assert started(state) == []
    return state


@pytest.mark.parametrize("is_back_before_the_sync", [False, True])
def test_a_held_core_is_not_lost_with_its_node(state, is_back_before_the_sync):
    recovery.lose(state, NODE.name, "was silent")
    (core.advance if is_back_before_the_sync else sync)(state)
    members.arrive(state, NODE)
    sync(state)
    assert started(state) == [SUCCESSOR]
