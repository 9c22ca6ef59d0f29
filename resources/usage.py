"""What a ledger has and what is in use, as plain data for people and for plugins."""

from nestor.protocol.replies import EdgeUsage, Load, Usage, VertexUsage
from nestor.resources.allocation import CORE, GPU, IO, Account, whole_gpus
from nestor.resources.graph import capacities
from nestor.resources.ledger import Ledger


def usage(ledger: Ledger) -> Usage:
    """In all, by vertex and by edge."""
    vertices: list[VertexUsage] = [
        {
            "name": name,
            "type": vertex.type,
            "properties": sorted(vertex.properties),
            "total": capacities(vertex),
            "free": {pool: _free_on(ledger, name, pool) for pool in capacities(vertex)},
            "drained": name in ledger.drained,
        }
        for name, vertex in ledger.index.graph.vertices.items()
    ]
    return {"nodes": list(ledger.index.names), **load(ledger), "vertices": vertices}


def load(ledger: Ledger) -> Load:
    """The part of `usage` that is quick to tell even of a large machine."""
    index = ledger.index
    amounts = zip(index.accounts, index.capacities, ledger.free.amounts, strict=True)
    used = {(a, b): capacity - free for (a, _, b), capacity, free in amounts if capacity != free}
    edges: list[EdgeUsage] = [
        {"from": a, "to": b, "bandwidth": bandwidth, "used": used.get((a, b), 0)}
        for a, b, bandwidth in index.graph.edges
    ]
    return {"total": dict(index.totals), "free": free_totals(ledger), "edges": edges}


def free_totals(ledger: Ledger) -> dict[str, float]:
    """By pool name, leaving out drained nodes."""
    index, free, drained = ledger.index, ledger.free, ledger.drained
    totals: dict[str, float] = dict.fromkeys(index.totals, 0)
    for account, amount in zip(index.accounts, free.amounts, strict=True):
        if account.pool in totals and account.vertex not in drained:
            totals[account.pool] += max(0, amount)
    totals[CORE] = free.total_cores
    if GPU in totals:
        shares = zip(index.gpu_nodes, free.gpus, strict=True)
        usable = (share for node, share in shares if index.names[node] not in drained)
        totals[GPU] = whole_gpus(sum(max(0, share) for share in usable))
    if IO in totals:
        limited = (name for name, most in index.throughputs.items() if most is not None)
        accounts = (index.account_numbers[Account(name, IO)] for name in limited)
        used = sum(index.capacities[account] - free.amounts[account] for account in accounts)
        totals[IO] = max(0, index.totals[IO] - used)
    return totals


def _free_on(ledger: Ledger, vertex: str, pool: str) -> float:
    index, free = ledger.index, ledger.free
    if (account := index.account_numbers.get(Account(vertex, pool))) is not None:
        return max(0, free.amounts[account])
    if (node := index.numbers.get(vertex)) is None:
        return 0
    gpus = whole_gpus(sum(max(0, free.gpus[gpu]) for gpu in index.gpus_on[node]))
    return {CORE: free.cores[node], GPU: gpus}[pool]
