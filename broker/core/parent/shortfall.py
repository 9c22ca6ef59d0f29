"""What an instance lacks to meet a grow request, and what it should ask its own parent for."""

from nestor.broker.core.model.state import State
from nestor.broker.core.parent.grants import CHILD_STOP_BEFORE_SECONDS
from nestor.broker.core.parent.grow_request import GrowRequest
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.holdings import NOTHING, Grow
from nestor.protocol.shape import Shape
from nestor.resources.allocation import CORE, Allocation, Part


def lack_of_time(state: State, request: GrowRequest) -> str | None:
    if not _missing_seconds(state, request):
        return None
    left = max(round((state.dispatcher.horizon or 0) - state.now), 0)
    return f"the parent has only {format_duration(left)} left"


def lack_of_resources(state: State, request: GrowRequest) -> str | None:
    """Why this instance could not grant a request even if it had no other job."""
    dispatcher, shape, known = state.dispatcher, request.demand.shape, request.known_lack
    graph, held = dispatcher.graph, request.grant.kept
    if known is None or known[0] is not graph or known[1] != held:
        refusal = dispatcher.refusal(shape, graph.without(_taken(shape, held)))
        known = request.known_lack = (graph, held, refusal)
    reason = known[2]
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


def for_parent(state: State, request: GrowRequest) -> Grow:
    grow, seconds = request.grow, _missing_seconds(state, request)
    shape = grow.shape if request.passed_up else _less_what_is_free(state, request)
    if seconds and not request.passed_up:
        shape = NOTHING
    return Grow(
        grow.token + b"/%d" % len(request.passed_up),
        shape,
        seconds and round(seconds + CHILD_STOP_BEFORE_SECONDS),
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
