"""Consent, on the child's side: living within the grant, and asking for more or less.

Pleas go to the parent through `tenant.outbox`, and each gets one `on_reply`. None of this is on
disk: a new leader begins from the parent's record, and its clients repeat their requests.
"""

from collections.abc import Sequence
from functools import partial

from nestor.broker.core.jobs.ending import end_attempt
from nestor.broker.core.jobs.queueing import recall_standby
from nestor.broker.core.model.job import Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import members, recovery
from nestor.broker.core.parent import grants
from nestor.broker.core.parent.grant import Plea, Shrink, Tenant, Wish, Withdraw
from nestor.protocol.holdings import NOTHING, GiveBack, Grow, Holdings
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import Account, Allocation, Part
from nestor.resources.bitsets import bitset
from nestor.resources.graph import NODE, ResourceGraph, Vertex

JOIN_SECONDS = 60.0


def blueprint(tenant: Tenant, present: Sequence[Vertex]) -> ResourceGraph:
    """The grant, less what is being given back and the nodes whose brokers are not here."""
    graph = tenant.grant.without(tenant.leaving) if tenant.leaving else tenant.grant
    names = {vertex.name for vertex in present}
    kept = {name: v for name, v in graph.vertices.items() if v.type != NODE or name in names}
    if len(kept) == len(graph.vertices):
        return graph
    return ResourceGraph(kept.values(), (edge for edge in graph.edges if edge.source in kept))


def everything(graph: ResourceGraph) -> Allocation:
    parts = {
        node.name: Part(
            1,
            bitset(core.id for core in node.cores),
            tuple((gpu.id, gpu.thousandths) for gpu in node.gpus),
        )
        for node in graph.nodes
    }
    charges = {
        Account(name, pool): amount
        for name, vertex in graph.vertices.items()
        for pool, amount in vertex.pools.items()
    }
    charges |= {Account(a, target=b): bandwidth or 0 for a, b, bandwidth in graph.edges}
    return Allocation(parts, {account: amount for account, amount in charges.items() if amount})


def on_holdings(state: State, holdings: Holdings) -> None:
    tenant = state.tenant
    assert tenant
    if holdings.version <= tenant.holdings.version:
        return
    before, leaving = tenant.grant, tenant.leaving
    tenant.holdings, tenant.grant = holdings, ResourceGraph.unpack(holdings.graph)
    state.graph_is_stale = True
    if tenant.shrinks and tenant.shrinks[0].token in holdings.applied:
        tenant.leaving = Allocation()
    else:
        leaving = Allocation()
    # The broker of a node that was given back signs off by itself.
    for node in before.nodes:
        if node.name not in tenant.grant.vertices and node.name not in leaving.nodes:
            recovery.lose(state, node.name, "was lost by the parent")
    if holdings.horizon != state.dispatcher.horizon:
        state.dispatcher.horizon = holdings.horizon
        for attempt in state.attempts.values():
            if attempt.tenancy and attempt.run and not attempt.job.template.indexes:
                grants.revise(state, attempt)


def on_reply(state: State, plea: Plea, refusal: str | None, holdings: Holdings) -> None:
    tenant = state.tenant
    assert tenant
    on_holdings(state, holdings)
    if isinstance(plea, GiveBack):
        _end_shrink(state, tenant.shrinks[0], refusal)
    elif isinstance(plea, Grow) and refusal:
        _end_wish(state, tenant.wishes[plea.token], refusal)
    elif isinstance(plea, Grow):
        wish = tenant.wishes[plea.token]
        wish.granted_at = state.now
        wish.arriving = tuple(n.name for n in tenant.grant.nodes if not _is_usable(state, n.name))
        if wish.arriving:
            state.at(state.now + JOIN_SECONDS, lambda: None)


def advance(state: State) -> None:
    """Move every change on as far as it can go now."""
    tenant = state.tenant
    assert tenant
    for wish in list(tenant.wishes.values()):
        if wish.granted_at is not None:
            _await_brokers(state, wish, wish.granted_at + JOIN_SECONDS)
    while tenant.shrinks and tenant.shrinks[0].surplus is None:
        _begin_shrink(state, tenant.shrinks[0])
    if tenant.shrinks and not tenant.shrinks[0].drained:
        _drain(state, tenant.shrinks[0])


def has_joined(state: State) -> bool:
    """Whether all of the grant can be used."""
    assert state.tenant
    nodes = state.tenant.grant.nodes
    return not state.graph_is_stale and all(_is_usable(state, node.name) for node in nodes)


def is_at_rest(state: State) -> bool:
    """Whether no change is under way that could let a waiting job run."""
    assert state.tenant
    return has_joined(state) and not (state.tenant.wishes or state.tenant.shrinks)


def _is_usable(state: State, node: str) -> bool:
    member = state.members.get(node)
    return member is not None and member.present and member.on_record


# Growing


def ask(state: State, grow: Grow) -> Wish:
    tenant = state.tenant
    assert tenant
    if grow.token not in tenant.wishes:
        tenant.wishes[grow.token] = Wish(grow)
        tenant.outbox.append(grow._replace(version=tenant.holdings.version))
    return tenant.wishes[grow.token]


def withdraw(state: State, wish: Wish) -> None:
    """The wish may be granted all the same, if the parent has already decided."""
    if state.tenant and not (wish.done or wish.withdrawn) and wish.granted_at is None:
        wish.withdrawn = True
        state.tenant.outbox.append(Withdraw(wish.grow.token))


def _await_brokers(state: State, wish: Wish, deadline: float) -> None:
    assert state.tenant
    missing = [node for node in wish.arriving if not _is_usable(state, node)]
    if not missing:
        _end_wish(state, wish, None)
    elif state.now >= deadline or any(n not in state.tenant.grant.vertices for n in missing):
        _end_wish(state, wish, f"the broker on {missing[0]} did not start; see this child's logs")


def _end_wish(state: State, wish: Wish, denial: str | None) -> None:
    assert state.tenant
    del state.tenant.wishes[wish.grow.token]
    wish.done, wish.denial = True, denial
    if denial is None:
        state.record("grown", f"to {grants.describe(everything(state.tenant.grant))}")
    elif not (wish.withdrawn and wish.grow.automatic):
        state.record("grow-denied", denial)


# Shrinking


def give_back(state: State, shrink: Shrink) -> Shrink:
    assert state.tenant
    for earlier in state.tenant.shrinks:
        if earlier.token == shrink.token:
            return earlier
    state.tenant.shrinks.append(shrink)
    state.at(state.now, lambda: None)
    return shrink


def call_off(state: State, shrink: Shrink) -> None:
    """Once it has drained it is too late, as the resources may be another job's by now."""
    if not (shrink.done or shrink.drained):
        _end_shrink(state, shrink, "it was called off")


def _begin_shrink(state: State, shrink: Shrink) -> None:
    """Choose what to give back, and start nothing more on it."""
    tenant = state.tenant
    assert tenant
    if shrink.token in tenant.holdings.applied:  # at an earlier leader's request
        _end_shrink(state, shrink, None)
        return
    if shrink.shape == NOTHING:
        shrink.surplus = Allocation()
        return
    if state.graph_is_stale:
        members.update_graph(state)
    surplus = state.dispatcher.choose_surplus(shrink.shape, tenant.own_node, shrink.idle_only)
    if surplus is None:
        refusal = "the child does not have that much to spare; it keeps a core on its first node"
        _end_shrink(state, shrink, refusal)
        return
    shrink.surplus = tenant.leaving = surplus
    recall_standby(state)
    members.update_graph(state)


def _drain(state: State, shrink: Shrink) -> None:
    tenant = state.tenant
    assert tenant and shrink.surplus is not None
    runs = [run for run in state.draining if run.owner.run is run]
    if runs and not _excess(state, [], shrink.surplus):
        runs = []  # enough of those that share a pool have ended
    if shrink.force:
        for run in reversed(runs):
            dying = [each.allocation for each in runs if each.owner.doomed]
            excess = _excess(state, dying, shrink.surplus)
            if not run.owner.doomed and excess - run.allocation != excess:
                end_attempt(state, run.owner, Verdict(INTERRUPTED, "its resources were given back"))
    # What a node holds but this leader does not know of may be using anything.
    if runs or any(member.present and member.strays for member in state.members.values()):
        return
    shrink.drained = True
    plea = GiveBack(shrink.token, shrink.surplus.pack(), shrink.seconds, tenant.holdings.leaders)
    # The results of a node that is about to go must not exist on that node alone.
    state.record("shrinking", grants.describe(shrink.surplus, shrink.seconds))
    state.changes.once_synced.append(partial(tenant.outbox.append, plea))
    state.changes.urgent = True


def _excess(state: State, dying: list[Allocation], surplus: Allocation) -> Allocation:
    """The part of the surplus that is still in use."""
    assert state.tenant
    in_use = sum((run.allocation for run in state.draining if run.owner.run is run), Allocation())
    excess = in_use - sum(dying, Allocation()) - (everything(state.tenant.grant) - surplus)
    return excess - (excess - surplus)


def _end_shrink(state: State, shrink: Shrink, refusal: str | None) -> None:
    tenant = state.tenant
    assert tenant
    tenant.shrinks.remove(shrink)
    shrink.done, shrink.refusal = True, refusal
    if shrink.surplus is not None:
        tenant.leaving = Allocation()
        state.graph_is_stale = True
        if refusal is None:
            state.record("shrunk", f"to {grants.describe(everything(tenant.grant))}")
