"""Taking resources back from elastic children for a job that waits in the parent's own queue."""

from functools import partial

from nestor.broker.core.jobs.ending import end_attempt
from nestor.broker.core.model.job import Attempt, Job, Subset, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants
from nestor.broker.core.parent.grant import LastRecall
from nestor.protocol.holdings import Elasticity
from nestor.protocol.shape import Shape
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import CORE, GPU
from nestor.scheduler_plugins.engine.dispatcher import Waiting

FIRST_PAUSE_SECONDS = 60.0


def answer_seconds(state: State) -> float:
    """A child lets its jobs drain for a grace period. A child of its own then takes two to end."""
    return 3 * state.settings.grace_seconds + 2 + state.settings.lease_seconds


def recall_for_queue(state: State) -> None:
    """One recall at a time, from the child that is furthest above its minimum."""
    for attempt in [attempt for attempt in state.elastic if attempt.run is None]:
        del state.elastic[attempt]
    job = state.dispatcher.blocked()
    if not isinstance(job, Job | Subset) or state.dispatcher.refusal(job.demand.shape):
        return
    lenders: dict[Attempt, Elasticity] = {}
    for attempt in state.elastic:
        limits = grants.elasticity(attempt)
        assert limits
        if limits.reclaimed_to is not None or not grants.has_taken_back(attempt):
            return
        if limits.units > limits.minimum and not attempt.doomed:
            lenders[attempt] = limits
    for attempt in sorted(lenders, key=lambda each: lenders[each].minimum - lenders[each].units):
        _, units, minimum, _, _ = lenders[attempt]
        wanted = _units_lacking(state, job.demand.shape, attempt, lenders)
        if wanted and _may_recall(state, attempt, max(units - wanted, minimum), job):
            _recall(state, attempt, max(units - wanted, minimum), job)
            return


def _may_recall(state: State, attempt: Attempt, units: int, job: Waiting) -> bool:
    """The child chooses what it gives, which may be of no use, and may then come back to it.

    So the same recall is repeated ever more rarely, or the child's jobs would never finish.
    """
    assert attempt.tenancy
    last, waiting = attempt.tenancy.last_recall, (job.id, job.count)
    pause_seconds = FIRST_PAUSE_SECONDS
    if last and last.waiting == waiting:
        if units >= last.units and state.now < last.at + last.pause_seconds:
            return False
        pause_seconds = last.pause_seconds * (2 if units >= last.units else 1)
    attempt.tenancy.last_recall = LastRecall(waiting, units, state.now, pause_seconds)
    state.at(state.now + pause_seconds, lambda: None)
    return True


def _recall(state: State, attempt: Attempt, units: int, job: Waiting) -> None:
    tenancy = attempt.tenancy
    assert tenancy
    tenancy.reclaimed_to, tenancy.answer_by = units, state.now + answer_seconds(state)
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
        spare = [node for node in lender.open if _is_only_lent(state, node, lenders)]
        spare_nodes = sum(
            min(
                sum(_is_only_lent(state, node, lenders) for node in attempt.open),
                limits.units - limits.minimum,
            )
            for attempt, limits in lenders.items()
        )
        if not (spare and 0 < lacking <= spare_nodes):
            return 0
        return lacking if unit.exclusive else 1
    free = dispatcher.free()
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


def _is_only_lent(state: State, node: str, lenders: dict[Attempt, Elasticity]) -> bool:
    attempts = state.members[node].attempts.values()
    return all(attempt in lenders and attempt.nodes[0] != node for attempt in attempts)


def _expire(state: State, attempt: Attempt) -> None:
    tenancy = attempt.tenancy
    assert tenancy
    if attempt.run and tenancy.reclaimed_to is not None and state.now >= tenancy.answer_by:
        reason = "it did not answer a recall in time"
        end_attempt(state, attempt, Verdict(INTERRUPTED, reason, overrides=True, is_loss=True))
