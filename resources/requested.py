"""What a shape comes to in all, for showing it beside what an instance has."""

from collections.abc import Container

from nestor.protocol.shape import Shape
from nestor.resources.allocation import CORE, GPU, IO, MEMORY


def requested(shape: Shape, nodes: int, node_pools: Container[str] = ()) -> dict[str, float]:
    """By pool, on so many nodes. A job on whole nodes also gets whatever else they have."""
    amounts: dict[str, float] = {
        CORE: shape.tasks * shape.cores_per_task,
        GPU: shape.tasks * shape.gpus_per_task + nodes * shape.gpus_per_node,
        MEMORY: shape.tasks * shape.memory_per_task + nodes * shape.memory_per_node,
        IO: sum(rate for _, rate in shape.io),
    }
    for pool, amount in shape.pools:
        amounts[pool] = amounts.get(pool, 0) + amount * (shape.tasks if pool in node_pools else 1)
    return {pool: amount for pool, amount in amounts.items() if amount}
