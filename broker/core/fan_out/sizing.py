"""How the resources of an instance are divided among the children of a fan-out."""

from bisect import bisect_left

from nestor.broker.core.model.state import State
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec
from nestor.resources.allocation import CORE


def shapes_of_children(state: State, spec: JobSpec) -> list[Shape]:
    slots = min(count_slots(state, spec.shape), spec.max_running or 2**62)
    count = min(spec.fan_out[0], slots)
    return [_scale(state, spec.shape, (slots + number) // count) for number in range(count)]


def count_slots(state: State, shape: Shape) -> int:
    """How many elements could run at once here."""
    counts = range(1, int(state.dispatcher.graph.totals().get(CORE, 0)) + 1)
    refusal = state.dispatcher.refusal
    return bisect_left(counts, True, key=lambda count: bool(refusal(_scale(state, shape, count))))


def _scale(state: State, shape: Shape, count: int) -> Shape:
    """Room for so many elements side by side."""
    per_task = {pool for node in state.dispatcher.graph.nodes for pool in node.pools}
    tasks_a_node = -(-shape.tasks // (shape.nodes or 1))
    if not shape.nodes:  # what an element needs of its node is then needed for each of them
        shape = shape._replace(
            memory_per_task=shape.memory_per_task + -(-shape.memory_per_node // tasks_a_node),
            gpus_per_task=shape.gpus_per_task + -(-shape.gpus_per_node // tasks_a_node),
            memory_per_node=0,
            gpus_per_node=0,
            tasks_per_node=shape.tasks if shape.exclusive else None,
        )
    return shape._replace(
        tasks=shape.tasks * count,
        nodes=shape.nodes and shape.nodes * count,
        io=tuple((name, rate * count) for name, rate in shape.io),
        pools=tuple((p, amount * (1 if p in per_task else count)) for p, amount in shape.pools),
    )
