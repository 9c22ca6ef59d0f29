"""Taking resources back from elastic children for a job that waits in the parent's own queue."""

from functools import partial

from nestor.broker.core import grants
from nestor.broker.core.ending import end_attempt
from nestor.broker.core.model import Attempt, Job, Verdict
from nestor.broker.core.state import State
from nestor.protocol.holdings import Elasticity
from nestor.protocol.shape import Shape
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import CORE, GPU


def answer_seconds(state: State) -> float:
    """A child lets its jobs drain for a grace period. A child of its own then takes two to end."""
    return 3 * state.settings.grace_seconds + 2 + state.settings.lease_seconds


def recall_for_queue(state: State) -> None:
    """One recall at a time, from the child that is furthest above its minimum."""
    for attempt in [attempt for attempt in state.elastic if attempt.run is None]:
        del state.elastic[attempt]
    job = state.dispatcher.blocked()
    if not isinstance(job, Job) or state.dispatcher.refusal(job.demand.shape):
        return
    lenders: dict[Attempt, Elasticity] = {}
    for attempt in state.elastic:
        limits = grants.elasticity(attempt)
        assert limits
        if limits.recalled_to is not None or not grants.has_taken_back(attempt):
            return
        if limits.units > limits.minimum and not attempt.doomed:
            lenders[attempt] = limits
    if not lenders:
        return
    attempt = max(lenders, key=lambda each: lenders[each].units - lenders[each].minimum)
    if wanted := _units_lacking(state, job.demand.shape, attempt, lenders):
        _recall(state, attempt, max(lenders[attempt].units - wanted, lenders[attempt].minimum), job)


def _recall(state: State, attempt: Attempt, units: int, job: Job) -> None:
    tenancy = attempt.tenancy
    assert tenancy
    tenancy.recalled_to, tenancy.answer_by = units, state.now + answer_seconds(state)
    state.at(tenancy.answer_by, partial(_expire, state, attempt))
    state.record("recalled", f"to a size of {units}, for job {job.id}", attempt.job.id)
    grants.deny_all(state, attempt, f"the parent needs its resources for job {job.id}")
    grants.revise(state, attempt)


def _units_lacking(
    state: State, shape: Shape, lender: Attempt, lenders: dict[Attempt, Elasticity]
) -> int:
    """Zero if even all that can be recalled would not let the job start."""
    dispatcher, unit = state.dispatcher, Shape._make(lenders[lender].unit)
    if shape.exclusive:
        lacking = (shape.nodes or 1) - len(dispatcher.idle_nodes())
        spare_nodes = sum(
            min(len(attempt.open) - 1, limits.units - limits.minimum)
            for attempt, limits in lenders.items()
        )
        return 0 if not 0 < lacking <= spare_nodes else lacking if unit.exclusive else 1
    free = dispatcher.usage()["free"]
    unit_cores = {
        attempt: int(grants.kept(attempt).totals()[CORE]) // limits.units
        for attempt, limits in lenders.items()
    }
    spare_cores = sum(
        unit_cores[attempt] * (limits.units - limits.minimum) for attempt, limits in lenders.items()
    )
    lacking = shape.tasks * shape.cores_per_task - int(free[CORE])
    if lacking > 0:
        return -(-lacking // unit_cores[lender]) if lacking <= spare_cores else 0
    gpus = shape.tasks * shape.gpus_per_task + shape.gpus_per_node * (shape.nodes or 1)
    if gpus > free.get(GPU, 0):
        return int(bool(unit.exclusive or unit.gpus_per_task or unit.gpus_per_node))
    # There are enough cores, but not where the job can use them.
    return int(not (shape.io or shape.pools or shape.requires))


def _expire(state: State, attempt: Attempt) -> None:
    tenancy = attempt.tenancy
    assert tenancy
    if attempt.run and tenancy.recalled_to is not None and state.now >= tenancy.answer_by:
        reason = "it did not answer a recall in time"
        end_attempt(state, attempt, Verdict(INTERRUPTED, reason, overrides=True, is_loss=True))
