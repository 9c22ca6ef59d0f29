"""An elastic child's own decisions: grow while work waits, give back what is idle or recalled."""

from nestor.broker.core.child import own_grant as consent
from nestor.broker.core.model.state import State
from nestor.broker.core.parent.grant import Shrink, Tenant
from nestor.protocol.holdings import Elasticity, Grow
from nestor.protocol.shape import Shape
from nestor.resources.allocation import CORE

IDLE_SECONDS = 1.0  # it gives back what has been idle for this long
ASK_AGAIN_SECONDS = 2.0  # after a denial


def advance(state: State) -> None:
    tenant = state.tenant
    if tenant and (limits := tenant.elasticity) and not state.stopping:
        _grow_while_busy(state, tenant, limits)
        _answer_recall(state, tenant, limits)
        _shrink_while_idle(state, tenant, limits)


def wants_more(state: State) -> bool:
    tenant, dispatcher = state.tenant, state.dispatcher
    if not (tenant and tenant.may_grow) or (job := dispatcher.blocked()) is None:
        return False
    shape = job.demand.shape
    if dispatcher.refusal(shape._replace(tasks=1, nodes=None, cores_per_task=1)):
        return False  # it lacks something that more of the same would not bring
    if job.grows is not None and not shape.tasks:
        return False
    cores = shape.tasks * shape.cores_per_task
    if (shape.io or shape.pools) and dispatcher.free()[CORE] >= cores:
        return False
    on_the_way = sum(
        len(node.cores)
        for node in tenant.grant.nodes
        if node.name not in state.members or not state.members[node.name].on_record
    )
    return dispatcher.waiting * cores > on_the_way


def _grow_while_busy(state: State, tenant: Tenant, limits: Elasticity) -> None:
    wish = tenant.own_wish
    if wish and (wish.done or wish.granted_at is not None):
        if wish.denial and not wish.withdrawn:
            tenant.denied_at = state.now
            state.at(state.now + ASK_AGAIN_SECONDS, lambda: None)
        wish = tenant.own_wish = None
    if tenant.denied_at is not None and state.now >= tenant.denied_at + ASK_AGAIN_SECONDS:
        tenant.denied_at = None
    if wish and not wants_more(state):
        consent.withdraw(state, wish)
    elif not wish and not tenant.shrinks and wants_more(state):
        grow = Grow(_token(state, tenant), Shape._make(limits.unit), automatic=True)
        tenant.own_wish = consent.ask(state, grow)


def _answer_recall(state: State, tenant: Tenant, limits: Elasticity) -> None:
    """Jobs that are in the way get one grace period to end, and are then requeued."""
    if limits.reclaimed_to is None or limits.units <= limits.reclaimed_to:
        tenant.recall_due_at = None
        return
    if tenant.recall_due_at is None:
        tenant.recall_due_at = state.now + state.settings.grace_seconds
        state.at(tenant.recall_due_at, lambda: None)
    is_due = state.now >= tenant.recall_due_at
    if tenant.shrinks:
        if is_due and not tenant.shrinks[0].force:
            tenant.shrinks[0].force = True
            state.at(state.now, lambda: None)
    elif is_due or consent.has_joined(state):  # a node that has just come is the cheapest to lose
        shape = _units(limits, limits.units - limits.reclaimed_to)
        if state.dispatcher.choose_surplus(shape, tenant.own_node):
            consent.give_back(state, Shrink(_token(state, tenant), shape, force=is_due))


def _shrink_while_idle(state: State, tenant: Tenant, limits: Elasticity) -> None:
    if limits.units <= limits.minimum or tenant.shrinks or state.dispatcher.blocked():
        tenant.idle = None
        return
    if tenant.idle and state.now < tenant.idle[0] + IDLE_SECONDS:
        return
    idle = _idle_units(state, tenant, limits)
    if count := min(idle, tenant.idle[1] if tenant.idle else 0):
        shrink = Shrink(_token(state, tenant), _units(limits, count), idle_only=True)
        consent.give_back(state, shrink)
    tenant.idle = (state.now, idle)
    state.at(state.now + IDLE_SECONDS, lambda: None)


def _idle_units(state: State, tenant: Tenant, limits: Elasticity) -> int:
    """How many units above the minimum nothing runs on."""
    low, high = 0, limits.units - limits.minimum
    while low < high:
        count = (low + high + 1) // 2
        if state.dispatcher.choose_surplus(_units(limits, count), tenant.own_node, idle_only=True):
            low = count
        else:
            high = count - 1
    return low


def _units(limits: Elasticity, count: int) -> Shape:
    unit = Shape._make(limits.unit)
    return unit._replace(tasks=unit.tasks * count, nodes=unit.nodes and count)


def _token(state: State, tenant: Tenant) -> bytes:
    return b"%d.%d" % (tenant.holdings.leaders, state.new_id())


def fits_at_maximum(state: State, shape: Shape) -> bool:
    """Whether growing could make room for a job that is too large for the present grant."""
    tenant = state.tenant
    if not (tenant and (limits := tenant.elasticity)):
        return False
    unit = Shape._make(limits.unit)
    unit_cores = unit.tasks * unit.cores_per_task
    task_cores = 1  # tasks may add up on one node
    if unit.exclusive:
        unit_cores = max(len(node.cores) for node in tenant.grant.nodes)
        task_cores = shape.cores_per_task
    one_task = shape._replace(tasks=1, nodes=None, cores_per_task=task_cores)
    return (
        not state.dispatcher.refusal(one_task)
        and shape.tasks * shape.cores_per_task <= limits.maximum * unit_cores
        and (shape.nodes or 1) <= limits.maximum
    )
