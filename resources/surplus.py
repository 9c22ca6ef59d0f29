"""Chooses what a child gives back to its parent when it shrinks."""

from collections import Counter

from nestor.protocol.shape import Shape
from nestor.resources.allocation import MEMORY, WHOLE_GPU, Account, Allocation, Part
from nestor.resources.bitsets import lowest
from nestor.resources.ledger import Ledger
from nestor.resources.need import Flow, Need


def choose_surplus(
    ledger: Ledger, shape: Shape, keep_node: str, idle_only: bool = False
) -> Allocation | None:
    """Resources of this shape, idle ones first, that leave `keep_node` a core; None if too few."""
    need = Need(ledger.index, shape)
    if need.flaw:
        return None
    for take_busy in (False,) if idle_only else (False, True):
        if surplus := _Surplus(ledger, need, keep_node, take_busy).choose():
            return surplus
    return None


class _Surplus:
    """One attempt. Each step takes what is idle and then, if allowed, what is in use."""

    def __init__(self, ledger: Ledger, need: Need, keep_node: str, take_busy: bool) -> None:
        self.index, self.need, self.free = ledger.index, need, ledger.free
        self.sources = [ledger.free, ledger.idle] if take_busy else [ledger.free]
        self.take_busy = take_busy
        self.keep = self.index.numbers.get(keep_node)
        sizes, free = self.index.sizes, self.free.cores
        # The least busy first, and among those the newest.
        self.nodes = sorted(
            (node for node in range(len(sizes)) if need.nodes >> node & 1),
            key=lambda node: (sizes[node] - free[node], node == self.keep, -node),
        )
        self.cores: dict[int, int] = {}  # ids by node
        self.gpus: Counter[int] = Counter()
        self.amounts: Counter[int] = Counter()

    def choose(self) -> Allocation | None:
        need, shape = self.need, self.need.shape
        if not (self._take_nodes() if shape.exclusive else self._take_cores()):
            return None
        # What is asked for by the node comes from those that lose cores, or else from all.
        affected = list(self.cores) or self.nodes
        self.nodes = list(dict.fromkeys([*affected, *self.nodes]))
        flows = list(need.flows)
        if need.memory_per_task:
            memory = need.tasks * need.memory_per_task
            flows.append(Flow(MEMORY, memory, self.index.pool_routes(MEMORY)))
        enough = (
            all(self._take_from_node(node) for node in affected)
            and self._take_gpus(self.nodes, need.tasks, need.gpu_share)
            and all(self._take_flow(flow, affected) for flow in flows)
        )
        return self._allocation() if enough else None

    def _take_nodes(self) -> bool:
        shape, sizes = self.need.shape, self.index.sizes
        missing = shape.nodes or self.need.tasks * self.need.cores_per_task
        for node in self.nodes:
            available = self.take_busy or self.free.cores[node] == sizes[node]
            if missing > 0 and node != self.keep and available:
                self.cores[node] = self.index.layouts[node].ids
                missing -= 1 if shape.nodes else sizes[node]
        return missing <= 0

    def _take_cores(self) -> bool:
        missing = self.need.cores
        for source in self.sources:
            for node in self.nodes:
                taken = self.cores.get(node, 0)
                allowed = self.index.sizes[node] - taken.bit_count() - (node == self.keep)
                available = source.core_ids[node] & ~taken
                count = min(missing, allowed, available.bit_count())
                if count > 0:
                    highest = available ^ lowest(available, available.bit_count() - count)
                    self.cores[node] = taken | highest
                    missing -= count
        return not missing

    def _take_from_node(self, node: int) -> bool:
        shape = self.need.shape
        if shape.memory_per_node:
            route = (self.index.memory_account(node),)
            if self._room(route, len(self.sources) - 1) < shape.memory_per_node:
                return False
            self.amounts[route[0]] += shape.memory_per_node
        return self._take_gpus([node], shape.gpus_per_node, WHOLE_GPU)

    def _take_gpus(self, nodes: list[int], count: int, share: int) -> bool:
        piece = min(share, WHOLE_GPU)
        missing = count * share
        for source in self.sources:
            for gpu in (gpu for node in nodes for gpu in reversed(self.index.gpus_on[node])):
                while missing > 0 and source.gpus[gpu] - self.gpus[gpu] >= piece:
                    self.gpus[gpu] += piece
                    missing -= piece
        return missing <= 0

    def _take_flow(self, flow: Flow, affected: list[int]) -> bool:
        missing = flow.amount
        even_share = -(-missing // len(affected))
        for source in range(len(self.sources)):
            for nodes, most in (affected, even_share), (self.nodes, missing):
                for node in nodes:
                    amount = max(0, min(missing, most, self._room(flow.routes[node], source)))
                    self.amounts.update(dict.fromkeys(flow.routes[node], amount))
                    missing -= amount
        return not missing

    def _room(self, route: tuple[int, ...], source: int) -> int:
        amounts = self.sources[source].amounts
        return min(amounts[account] - self.amounts[account] for account in route)

    def _allocation(self) -> Allocation:
        index = self.index
        charges = {index.accounts[number]: n for number, n in self.amounts.items() if n}
        parts = {}
        for node in sorted(self.nodes):
            name, ids = index.names[node], self.cores.get(node, 0)
            shares = {gpu: self.gpus[gpu] for gpu in index.gpus_on[node]}
            if ids == index.layouts[node].ids:  # the node leaves, with all that is on it
                shares = {gpu: index.gpus[gpu].thousandths for gpu in shares}
                charges |= self._own_accounts(name)
            gpus = tuple((index.gpus[gpu].id, share) for gpu, share in shares.items() if share)
            if ids or gpus:
                tasks = 1 if self.need.shape.exclusive else ids.bit_count()
                parts[name] = Part(tasks // (self.need.cores_per_task or 1), ids, gpus)
        return Allocation(parts, charges)

    def _own_accounts(self, name: str) -> dict[Account, int]:
        graph = self.index.graph
        pools = {Account(name, pool): n for pool, n in graph.vertices[name].pools.items() if n}
        links = graph.edges_from.get(name, ())
        return pools | {Account(name, target=e.target): e.bandwidth for e in links if e.bandwidth}
