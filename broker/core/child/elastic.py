"""An elastic child's own decisions: grow while work waits, give back what is idle or reclaimed."""

from bisect import bisect_left

from nestor.broker.core.child.own_grant import OwnGrant, PendingGrow
from nestor.broker.core.child.shrinks import Shrink, Shrinks
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes.nodes import Nodes
from nestor.protocol.holdings import Elasticity, Grow
from nestor.protocol.shape import Shape
from nestor.resources.allocation import CORE

IDLE_SECONDS = 1.0  # it gives back what has been idle for this long
# After a denial it waits before it asks again, and twice as long after each further one.
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2.0, 60.0


class Elastic:
    """It does nothing in a child of a fixed size."""

    def __init__(self, state: State, nodes: Nodes, grant: OwnGrant, shrinks: Shrinks) -> None:
        self._state = state
        self._nodes = nodes
        self._grant = grant
        self._shrinks = shrinks
        self._pending: PendingGrow | None = None
        self._pause_seconds = 0.0
        self._ask_at = 0.0
        self._reclaim_due_at: float | None = None  # when it stops waiting for jobs to end
        self._idle: tuple[float, int] | None = None  # when idle units were counted, and how many

    def advance(self) -> None:
        if (size := self._grant.holdings.elasticity) and not self._state.is_stopping:
            self._grow_while_busy(size)
            self._answer_reclaim(size)
            self._shrink_while_idle(size)

    @property
    def may_grow(self) -> bool:
        """Whether it has reason to hope for more."""
        size = self._grant.holdings.elasticity
        if not size or size.reclaimed_to is not None or self._state.now < self._ask_at:
            return False
        return size.units < size.maximum

    def wants_more(self) -> bool:
        dispatcher = self._state.dispatcher
        if not self.may_grow or (job := dispatcher.blocked()) is None:
            return False
        shape = job.demand.shape
        if dispatcher.refusal(shape._replace(tasks=1, nodes=None, cores_per_task=1)):
            return False  # it lacks something that more of the same would not bring
        if job.grows is not None and not shape.tasks:
            return False
        cores = shape.tasks * shape.cores_per_task
        if (shape.io or shape.pools) and dispatcher.free()[CORE] >= cores:
            return False
        arriving = [node for node in self._grant.graph.nodes if not self._nodes.is_ready(node.name)]
        return dispatcher.waiting * cores > sum(len(node.cores) for node in arriving)

    def fits_at_maximum(self, shape: Shape) -> bool:
        """Whether growing could make room for a job that is too large for the present grant."""
        if not (size := self._grant.holdings.elasticity):
            return False
        unit_cores = size.unit.tasks * size.unit.cores_per_task
        task_cores = 1  # tasks may add up on one node
        if size.unit.exclusive:
            unit_cores = max(len(node.cores) for node in self._grant.graph.nodes)
            task_cores = shape.cores_per_task
        one_task = shape._replace(tasks=1, nodes=None, cores_per_task=task_cores)
        return (
            not self._state.dispatcher.refusal(one_task)
            and shape.tasks * shape.cores_per_task <= size.maximum * unit_cores
            and (shape.nodes or 1) <= size.maximum
        )

    def _grow_while_busy(self, size: Elasticity) -> None:
        state, pending = self._state, self._pending
        if pending and (pending.is_done or pending.is_granted):
            if pending.denial is None:
                self._pause_seconds = 0.0
            elif not pending.is_withdrawn:
                doubled = min(2 * self._pause_seconds, MAX_PAUSE_SECONDS)
                self._pause_seconds = max(doubled, FIRST_PAUSE_SECONDS)
                self._ask_at = state.now + self._pause_seconds
                state.timers.turn_at(self._ask_at)
            pending = self._pending = None
        if pending and not self.wants_more():
            self._grant.withdraw(pending)
        elif not pending and not self._shrinks.queue and self.wants_more():
            self._pending = self._grant.grow(Grow(self._new_token(), size.unit, automatic=True))

    def _answer_reclaim(self, size: Elasticity) -> None:
        """Jobs that are in the way get one grace period to end, and are then requeued."""
        state, shrinks = self._state, self._shrinks
        if size.reclaimed_to is None or size.units <= size.reclaimed_to:
            self._reclaim_due_at = None
            return
        if self._reclaim_due_at is None:
            self._reclaim_due_at = state.now + state.settings.grace_seconds
            state.timers.turn_at(self._reclaim_due_at)
        is_due = state.now >= self._reclaim_due_at
        if shrinks.queue:
            shrinks.queue[0].force |= is_due
        elif is_due or self._grant.has_joined:  # a node that has just come is the cheapest to lose
            shape = _units(size, size.units - size.reclaimed_to)
            if state.dispatcher.choose_surplus(shape, shrinks.own_node):
                shrinks.add(Shrink(self._new_token(), shape, force=is_due))

    def _shrink_while_idle(self, size: Elasticity) -> None:
        state = self._state
        if size.units <= size.minimum or self._shrinks.queue or state.dispatcher.blocked():
            self._idle = None
            return
        if self._idle and state.now < self._idle[0] + IDLE_SECONDS:
            return
        idle = self._count_idle(size)
        if count := min(idle, self._idle[1] if self._idle else 0):
            self._shrinks.add(Shrink(self._new_token(), _units(size, count), idle_only=True))
        self._idle = (state.now, idle)
        state.timers.turn_at(state.now + IDLE_SECONDS)

    def _count_idle(self, size: Elasticity) -> int:
        """How many units above the minimum nothing runs on."""
        choose, own_node = self._state.dispatcher.choose_surplus, self._shrinks.own_node
        return bisect_left(
            range(1, size.units - size.minimum + 1),
            True,
            key=lambda count: not choose(_units(size, count), own_node, idle_only=True),
        )

    def _new_token(self) -> bytes:
        return b"%d.%d" % (self._grant.holdings.leaders, self._state.new_id())


def _units(size: Elasticity, count: int) -> Shape:
    return size.unit._replace(tasks=size.unit.tasks * count, nodes=size.unit.nodes and count)
