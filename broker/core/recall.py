"""Taking resources back from elastic children for a job that waits in the parent's own queue."""

from functools import partial

from nestor.broker.core import grants
from nestor.broker.core.ending import end_attempt
from nestor.broker.core.model import Attempt, Job, Verdict
from nestor.broker.core.state import State
from nestor.protocol.holdings import Elasticity
from nestor.protocol.shape import Shape
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import CORE


def answer_seconds(state: State) -> float:
    """A child lets its jobs drain for one grace period, and they get another when it ends them."""
    return 2 * state.settings.grace_seconds + state.settings.lease_seconds


def recall_for_queue(state: State) -> None:
    """One recall at a time, from the child that is furthest above its minimum."""
    lenders: dict[Attempt, Elasticity] = {}
    for attempt in list(state.elastic):
        if (elasticity := grants.elasticity(attempt)) is None:
            del state.elastic[attempt]
        elif elasticity.recalled_to is not None or (attempt.tenancy and attempt.tenancy.dismissed):
            return
        elif elasticity.units > elasticity.minimum and not attempt.doomed:
            lenders[attempt] = elasticity
    job = state.dispatcher.blocked() if lenders else None
    if not isinstance(job, Job) or state.dispatcher.refusal(job.demand.shape):
        return
    attempt = max(lenders, key=lambda each: lenders[each].units - lenders[each].minimum)
    unit, units, minimum, _, _ = lenders[attempt]
    if wanted := _units_lacking(state, job.demand.shape, Shape._make(unit)):
        assert attempt.tenancy
        attempt.tenancy.recalled_to = max(units - wanted, minimum)
        count = units - attempt.tenancy.recalled_to
        state.record("recalled", f"{count} of {units}, for job {job.id}", attempt.job.id)
        grants.withdraw(state, attempt, f"the parent needs its resources for job {job.id}")
        grants.revise(state, attempt)
        deadline = state.now + answer_seconds(state)
        attempt.tenancy.answer_by = deadline
        state.at(deadline, partial(_expire, state, attempt))


def _units_lacking(state: State, shape: Shape, unit: Shape) -> int:
    """Zero if what the job lacks is nothing that an elastic child gives back."""
    if shape.exclusive:
        lacking = (shape.nodes or 1) - len(state.dispatcher.idle_nodes())
        return max(lacking, 0) if unit.nodes else int(lacking > 0)
    free = state.dispatcher.usage()["free"]
    gpus = shape.tasks * shape.gpus_per_task + shape.gpus_per_node * (shape.nodes or 1)
    lacks_gpus = gpus > free.get("gpu", 0) and (unit.exclusive or unit.gpus_per_task)
    cores = shape.tasks * shape.cores_per_task - free.get(CORE, 0)
    if cores > 0:
        return 1 if unit.nodes else -(-int(cores) // unit.cores_per_task)
    is_scattered = not (gpus or shape.io or shape.pools or shape.requires)
    return int(bool(lacks_gpus or is_scattered))


def _expire(state: State, attempt: Attempt) -> None:
    tenancy = attempt.tenancy
    assert tenancy
    if attempt.run and tenancy.recalled_to is not None and state.now >= tenancy.answer_by:
        reason = "it did not answer a recall in time"
        end_attempt(state, attempt, Verdict(INTERRUPTED, reason, overrides=True, is_loss=True))
