"""Taking resources back from elastic children for a job that waits in the parent's own queue."""

from functools import partial
from typing import NamedTuple

from nestor.broker.core.jobs import ending
from nestor.broker.core.model.attempt import Attempt, KillReason
from nestor.broker.core.model.job import Job, Subset
from nestor.broker.core.model.state import State
from nestor.broker.core.model.timers import Timer
from nestor.broker.core.parent.grant import Grant
from nestor.broker.core.parent.grants import Grants
from nestor.broker.core.parent.grow import GrowRequests
from nestor.protocol.holdings import Elasticity
from nestor.protocol.shape import Shape
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import CORE, GPU
from nestor.scheduler_plugins.engine.dispatcher import Waiting

FIRST_PAUSE_SECONDS = 60.0

Sizes = dict[Grant, Elasticity]  # of the children that are above their minimum


class _Reclaim(NamedTuple):
    waiting: tuple[int, int]  # the job, and how many of its elements were in the queue
    units: int
    at: float
    pause_seconds: float  # before it is repeated, if the same element still waits
    deadline: Timer


class Reclaims:
    def __init__(self, state: State, grants: Grants, grow_requests: GrowRequests) -> None:
        self._state = state
        self._grants = grants
        self._grow_requests = grow_requests
        self._latest: dict[Attempt, _Reclaim] = {}

    def advance(self) -> None:
        """One reclaim at a time, from the child that is furthest above its minimum."""
        state, dispatcher = self._state, self._state.dispatcher
        elastic = self._grants.elastic.values()
        job = dispatcher.blocked() if elastic else None
        if not isinstance(job, Job | Subset) or dispatcher.refusal(job.demand.shape):
            return
        if any(grant.reclaimed_to is not None or not grant.has_freed_all for grant in elastic):
            return
        sizes = {
            grant: size
            for grant in elastic
            if (size := grant.elasticity()) and size.units > size.minimum and not grant.is_ending
        }
        for grant, size in sorted(sizes.items(), key=lambda each: each[1].minimum - each[1].units):
            lacking = _units_lacking(state, job.demand.shape, grant, sizes)
            units = max(size.units - lacking, size.minimum)
            if lacking and (pause_seconds := self._next_pause(grant, units, job)):
                self._reclaim(grant, units, job, pause_seconds)
                return

    def _next_pause(self, grant: Grant, units: int, job: Waiting) -> float | None:
        """None if it is too early to repeat a reclaim.

        The child chooses what it gives, which may be of no use, and may then come back to it. So
        the same reclaim is repeated ever more rarely, or the child's jobs would never finish.
        """
        last = self._latest.get(grant.attempt)
        if last is None or last.waiting != (job.id, job.count):
            return FIRST_PAUSE_SECONDS
        if units < last.units:
            return last.pause_seconds
        return 2 * last.pause_seconds if self._state.now >= last.at + last.pause_seconds else None

    def _reclaim(self, grant: Grant, units: int, job: Waiting, pause_seconds: float) -> None:
        state, settings, attempt = self._state, self._state.settings, grant.attempt
        # A child gives its jobs a grace period to end. A child of its own then takes two to stop.
        answer_by = state.now + 3 * settings.grace_seconds + 2 + settings.lease_seconds
        deadline = state.timers.at(answer_by, partial(self._expire, grant))
        if last := self._latest.get(attempt):
            state.timers.cancel(last.deadline)
        self._latest = {each: last for each, last in self._latest.items() if each.run}
        waiting = (job.id, job.count)
        self._latest[attempt] = _Reclaim(waiting, units, state.now, pause_seconds, deadline)
        state.timers.turn_at(state.now + pause_seconds)
        grant.reclaimed_to = units
        state.record("recalled", f"to a size of {units}, for job {job.id}", attempt.job.id)
        self._grow_requests.deny_each(grant, f"the parent needs its resources for job {job.id}")
        self._grants.revise(grant)

    def _expire(self, grant: Grant) -> None:
        if grant.is_held and grant.reclaimed_to is not None:
            text = "it did not give resources back in time"
            reason = KillReason(INTERRUPTED, text, overrides=True, is_loss=True)
            ending.kill(self._state, grant.attempt, reason)


def _units_lacking(state: State, shape: Shape, grant: Grant, sizes: Sizes) -> int:
    """Zero if even all that can be reclaimed would not let the job start."""
    dispatcher, unit = state.dispatcher, sizes[grant].unit
    if shape.exclusive:
        lacking = (shape.nodes or 1) - len(dispatcher.idle_nodes())
        spare = {
            each: min(_count_spare_nodes(state, each, sizes), size.units - size.minimum)
            for each, size in sizes.items()
        }
        if not (spare[grant] and 0 < lacking <= sum(spare.values())):
            return 0
        return lacking if unit.exclusive else 1
    free = dispatcher.free()
    unit_cores = {each: int(each.kept.totals()[CORE]) // size.units for each, size in sizes.items()}
    spare_cores = sum(unit_cores[each] * (s.units - s.minimum) for each, s in sizes.items())
    lacking = shape.tasks * shape.cores_per_task - int(free[CORE])
    if lacking > 0:
        return -(-lacking // unit_cores[grant]) if lacking <= spare_cores else 0
    gpus = shape.tasks * shape.gpus_per_task + shape.gpus_per_node * (shape.nodes or 1)
    if gpus > free.get(GPU, 0):
        return int(bool(unit.exclusive or unit.gpus_per_task or unit.gpus_per_node))
    # There are enough cores, but not where the job can use them.
    return int(not (shape.io or shape.pools or shape.requires))


def _count_spare_nodes(state: State, grant: Grant, sizes: Sizes) -> int:
    """Of a child's nodes, those on which all that runs could be reclaimed."""
    elastic = {each.attempt for each in sizes}
    return sum(
        all(
            each in elastic and each.nodes[0] != node
            for each in state.nodes[node].attempts.values()
        )
        for node in grant.attempt.open_nodes
    )
