"""Consent, on the child's side: living within the grant, and when to ask for more or less."""

from collections.abc import Sequence
from functools import partial

from nestor.broker.core import members, recovery
from nestor.broker.core.ending import end_attempt
from nestor.broker.core.model import Tenant, Verdict
from nestor.broker.core.queueing import recall_standby
from nestor.broker.core.state import State
from nestor.protocol.holdings import Holdings
from nestor.protocol.shape import Shape
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import CORE, Allocation
from nestor.resources.graph import NODE, ResourceGraph, Vertex


def blueprint(tenant: Tenant, present: Sequence[Vertex]) -> ResourceGraph:
    """The grant, less what is being given back and the nodes whose brokers are not here."""
    graph = tenant.grant.without(tenant.leaving) if tenant.leaving else tenant.grant
    names = {vertex.name for vertex in present}
    kept = {name: v for name, v in graph.vertices.items() if v.type != NODE or name in names}
    if len(kept) == len(graph.vertices):
        return graph
    return ResourceGraph(kept.values(), (edge for edge in graph.edges if edge.source in kept))


def on_holdings(state: State, holdings: Holdings) -> None:
    tenant = state.tenant
    assert tenant
    if holdings.version <= tenant.holdings.version:
        return
    before = tenant.grant
    tenant.holdings, tenant.grant = holdings, ResourceGraph.unpack(holdings.graph)
    state.graph_is_stale = True
    for node in before.nodes:
        if node.name not in tenant.grant.vertices:
            given = node.name in tenant.leaving.nodes
            recovery.lose(state, node.name, "went back to the parent", expected=given)


def has_joined(state: State) -> bool:
    """Whether all of the grant can be used."""
    assert state.tenant
    return not state.graph_is_stale and all(
        (member := state.members.get(node.name)) and member.present and member.on_record
        for node in state.tenant.grant.nodes
    )


def begin_shrink(state: State, shape: Shape, *, idle_only: bool = False) -> Allocation | None:
    """Choose what to give back and start nothing more on it. It is free once nothing drains."""
    tenant = state.tenant
    assert tenant and not tenant.leaving
    surplus = state.dispatcher.choose_surplus(shape, tenant.own_node, idle_only)
    if surplus:
        tenant.leaving = surplus
        recall_standby(state)
        members.update_graph(state)
    return surplus


def force_shrink(state: State, leaving: Allocation) -> None:
    if state.tenant and state.tenant.leaving is leaving:
        for run in list(state.draining):
            if run.owner.run is run:
                end_attempt(state, run.owner, Verdict(INTERRUPTED, "its resources were given back"))


def end_shrink(state: State) -> None:
    """The parent has taken the resources, or the shrink is off."""
    assert state.tenant
    state.tenant.leaving = Allocation()
    state.graph_is_stale = True


# An elastic child's own decisions


def wants_more(state: State) -> bool:
    tenant = state.tenant
    if not (tenant and (limits := tenant.elasticity)) or state.stopping or not state.open:
        return False
    if limits.units >= limits.maximum or limits.recalled_to is not None:
        return False
    job = state.dispatcher.blocked()
    if job is None:
        return False
    shape, graph = job.demand.shape, state.dispatcher.graph
    if state.dispatcher.refusal(shape._replace(tasks=1, nodes=None, cores_per_task=1)):
        return False  # it lacks something that more of the same would not bring
    cores = shape.tasks * shape.cores_per_task
    if (shape.io or shape.pools) and state.dispatcher.usage()["free"][CORE] >= cores:
        return False
    on_the_way = sum(len(n.cores) for n in tenant.grant.nodes if n.name not in graph.vertices)
    return state.dispatcher.waiting * cores > on_the_way


def units(unit: Shape, count: int) -> Shape:
    return unit._replace(tasks=unit.tasks * count, nodes=unit.nodes and count)


def recalled(state: State) -> Shape | None:
    limits = state.tenant.elasticity if state.tenant else None
    if not limits or limits.recalled_to is None or limits.units <= limits.recalled_to:
        return None
    return units(Shape._make(limits.unit), limits.units - limits.recalled_to)


def begin_recall(state: State) -> Allocation | None:
    """Start giving back what the parent has recalled, by force if it does not drain in time."""
    shape = recalled(state)
    surplus = begin_shrink(state, shape) if shape else None
    if surplus:
        state.at(state.now + state.settings.grace_seconds, partial(force_shrink, state, surplus))
    return surplus


def idle_units(state: State) -> int:
    """How many units above the minimum nothing runs on or waits for."""
    tenant = state.tenant
    if not (tenant and (limits := tenant.elasticity)) or state.dispatcher.blocked():
        return 0
    unit = Shape._make(limits.unit)
    count = limits.units - limits.minimum
    while count > 0 and not state.dispatcher.choose_surplus(
        units(unit, count), tenant.own_node, True
    ):
        count -= 1
    return max(count, 0)


def fits_at_maximum(state: State, shape: Shape) -> bool:
    """Whether growing could make room for a job that is too large for the present grant."""
    tenant = state.tenant
    if not (tenant and (limits := tenant.elasticity)):
        return False
    unit = Shape._make(limits.unit)
    task_cores = shape.cores_per_task if unit.nodes else 1  # tasks may add up on one node
    one_task = shape._replace(tasks=1, nodes=None, cores_per_task=task_cores)
    unit_cores = len(tenant.grant.vertices[tenant.own_node].cores) if unit.nodes else 0
    most_cores = limits.maximum * (unit_cores or unit.cores_per_task)
    return (
        not state.dispatcher.refusal(one_task)
        and shape.tasks * shape.cores_per_task <= most_cores
        and (shape.nodes or 1) <= limits.maximum
    )
