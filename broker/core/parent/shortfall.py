"""What becomes of a request to grow that the scheduler did not grant at once.

It waits, or runs out of time, or is denied because it could never be met here. Before any denial,
an instance that has a parent asks that for what it lacks.
"""

from nestor.broker.core.child import own_grant
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants
from nestor.broker.core.parent.grant import GrowRequest
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.holdings import NOTHING, Grow
from nestor.protocol.shape import Shape
from nestor.resources.allocation import CORE, Allocation, Part

# First for what seems to be missing and then, if that did not help, for all that was requested.
REFERRALS = 2


def follow_up(state: State) -> None:
    for request in list(state.grow_requests):
        if request.attempt.run is None or request.attempt.doomed:
            grants.deny(state, request, "the job is ending")
        if not request.decided:
            _pursue(state, request)
            if request.decided:
                state.at(state.now, lambda: None)  # it may have been in another job's way
        if request.decided:
            del state.grow_requests[request]
            for wish in request.wishes:
                own_grant.withdraw(state, wish)


def _pursue(state: State, request: GrowRequest) -> None:
    latest = request.wishes[-1] if request.wishes else None
    if latest and not latest.done:
        return
    if not _is_in_flux(state):
        lack = _lack(state, request)
        if _may_refer(state, request) and (lack or state.dispatcher.blocked() is request):
            request.wishes.append(own_grant.ask(state, _shortfall(state, request)))
            return
        if lack:
            grants.deny(state, request, (latest and latest.denial) or lack)
            return
    if request.expires_at is not None and state.now >= request.expires_at:
        reason = state.dispatcher.explain(request, state.now).reason
        grants.deny(state, request, f"it was not granted in time: {reason}")


def _is_in_flux(state: State) -> bool:
    """Whether the graph may be about to change, so that it proves nothing."""
    return state.graph_is_stale or bool(state.tenant and not own_grant.has_joined(state))


def _may_refer(state: State, request: GrowRequest) -> bool:
    if state.tenant is None or request.grow.automatic or len(request.wishes) >= REFERRALS:
        return False
    return not any(wish.denial for wish in request.wishes)


def _lack(state: State, request: GrowRequest) -> str | None:
    """Why this instance could not grant a request even if it had no other job."""
    dispatcher, shape = state.dispatcher, request.demand.shape
    if _missing_seconds(state, request):
        left = format_duration(max(round((dispatcher.horizon or 0) - state.now), 0))
        return f"the parent has only {left} left"
    if request.grow.automatic and state.tenant and state.tenant.may_grow:
        return None  # this instance's own wish will see to it
    graph, held = dispatcher.graph, grants.kept(request.attempt)
    if request.judged is None or request.judged[0] is not graph or request.judged[1] != held:
        request.judged = graph, held, dispatcher.refusal(shape, graph.without(_taken(shape, held)))
    reason = request.judged[2]
    if not reason and not (dispatcher.could_ever_fit(request) or dispatcher.drained):
        reason = "needs something that the job's nodes lack"
    rest = reason and reason.replace("the instance has", "the rest of the parent has")
    return rest and f"the parent has no more to give: the request {rest}"


def _taken(shape: Shape, held: Allocation) -> Allocation:
    """What a job cannot be given, because of what it holds."""
    if shape.exclusive:
        return Allocation(dict.fromkeys(held.nodes, Part(cores=-1)), held.charges)
    if shape.tasks:
        return held
    parts = {node: part._replace(cores=0) for node, part in held.parts.items()}
    return Allocation(parts, held.charges)  # a node without cores would leave the graph


def _missing_seconds(state: State, request: GrowRequest) -> float:
    """The time that the request takes to be decided counts, as its own limit stays fixed."""
    horizon, wanted = state.dispatcher.horizon, request.demand.time_limit
    return 0 if horizon is None or wanted is None else max(state.now + wanted - horizon, 0)


def _shortfall(state: State, request: GrowRequest) -> Grow:
    grow, seconds = request.grow, _missing_seconds(state, request)
    shape = grow.shape if request.wishes else _less_what_is_free(state, request)
    if seconds and not request.wishes:
        shape = NOTHING
    return Grow(
        grow.token + b"/%d" % len(request.wishes),
        shape,
        seconds and round(seconds + grants.CHILD_STOP_BEFORE_SECONDS),
        None if request.expires_at is None else max(request.expires_at - state.now, 0),
    )


def _less_what_is_free(state: State, request: GrowRequest) -> Shape:
    shape, dispatcher = request.grow.shape, state.dispatcher
    free = {pool: int(amount) for pool, amount in dispatcher.free().items()}
    if shape.nodes and shape.exclusive:
        nodes = max(shape.nodes - len(dispatcher.idle_nodes()), 1)
        return shape._replace(nodes=nodes, tasks=max(shape.tasks * nodes // shape.nodes, nodes))
    if shape == Shape(shape.tasks, cores_per_task=shape.cores_per_task) and shape.tasks:
        return shape._replace(tasks=max(shape.tasks - free[CORE] // shape.cores_per_task, 1))
    if shape._replace(pools=()) == NOTHING:
        pools = ((pool, amount - free.get(pool, 0)) for pool, amount in shape.pools)
        return shape._replace(pools=tuple(pool for pool in pools if pool[1] > 0) or shape.pools)
    return shape
