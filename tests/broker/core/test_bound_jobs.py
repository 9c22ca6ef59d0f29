"""How long the jobs of a client that is away are kept."""

import pytest

from nestor.broker.core.client_jobs import BoundJobs
from nestor.broker.core.jobs.admission import admit
from nestor.broker.core.model.state import State
from nestor.protocol.settings import Settings
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec, pack_spec
from nestor.protocol.wire import pack
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher
from nestor.storage.jobs.loading import Intake, StoredJob
from support.scheduling import flat

CLIENT = b"client"
BLOBS = {b"spec": pack_spec(JobSpec(Shape(), b"/", b"none", bound=True)), b"none": pack({})}


@pytest.fixture
def state():
    return State(Settings("/state"), Dispatcher(flat()), None, epoch=1, now=0, python=b"python")


def submit(state, bound, job):
    admit(state, Intake([StoredJob(job, b"spec", pack((b"true",)), state.now)], BLOBS))
    bound.bind(CLIENT, [job])


def is_cancelled_at(state, now):
    state.now = now
    state.run_timers()
    return state.jobs[1].ended


def test_a_second_break_gets_its_own_grace(state):
    bound = BoundJobs(state, lambda _: False)
    submit(state, bound, 1)
    bound.await_client(CLIENT, 20)
    assert not is_cancelled_at(state, 19)
    bound.await_client(CLIENT, 20)
    assert not is_cancelled_at(state, 38)
    assert is_cancelled_at(state, 39)


def test_a_job_that_is_stored_during_a_break_shares_its_grace(state):
    bound = BoundJobs(state, lambda _: False)
    bound.await_client(CLIENT, 20)
    submit(state, bound, 1)
    assert not is_cancelled_at(state, 19)
    assert is_cancelled_at(state, 20)


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_job_that_is_stored_after_its_client_has_gone_ends_at_once(state, is_connected):
    submit(state, BoundJobs(state, lambda _: is_connected), 1)
    assert is_cancelled_at(state, 0) != is_connected


def test_sweeps_cost_in_proportion_to_the_jobs(state):
    bound, visited = BoundJobs(state, lambda _: True), 0
    for job in range(1, 1001):
        visited += len(state.jobs) * bound.sweep()
        submit(state, bound, job)
    assert 500 < visited < 2000
