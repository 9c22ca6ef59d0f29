"""A whole graph as one allocation, and an allocation in a few words."""

from nestor.protocol.formats.hostlist import compress
from nestor.protocol.formats.quantities import format_duration
from nestor.resources.allocation import Account, Allocation, Part
from nestor.resources.bitsets import bitset
from nestor.resources.graph import ResourceGraph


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


def describe(allocation: Allocation, seconds: float = 0) -> str:
    amounts = ", ".join(f"{pool}={amount}" for pool, amount in allocation.totals().items())
    if amounts and allocation.nodes:
        amounts += f" on {compress(allocation.nodes)}"
    return (
        " and ".join(filter(None, (amounts, format_duration(seconds) if seconds else "")))
        or "nothing"
    )
