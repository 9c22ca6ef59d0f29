"""A resource graph compiled for scheduling: nodes, GPUs and accounts get consecutive numbers.

Amounts then live in flat arrays, which are cheap to copy, and sets of nodes are bitsets.
"""

from array import array
from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from nestor.resources.allocation import IO, MEMORY, Account
from nestor.resources.bitsets import bitset
from nestor.resources.graph import Core, Gpu, ResourceGraph

UNLIMITED = 2**62


class CoreLayout(NamedTuple):
    ids: int  # a bitset
    domains: dict[int, int]  # the same, by NUMA domain


class Routes(dict[int, tuple[int, ...]]):
    """The accounts that one resource is charged to, by node; each is found when first needed."""

    def __init__(
        self, nodes: int, shared: dict[int, int], find: Callable[[int], tuple[int, ...]]
    ) -> None:
        self.nodes = nodes  # those that can reach the resource at all
        self.shared = shared  # the accounts that are no node's own, with the nodes behind each
        self._find = find

    def __missing__(self, node: int) -> tuple[int, ...]:
        route = self[node] = self._find(node)
        return route


class GraphIndex:
    """Everything about a graph that does not change while jobs come and go."""

    def __init__(self, graph: ResourceGraph) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        self.names = [node.name for node in self.nodes]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.all_nodes = (1 << len(self.nodes)) - 1
        self.sizes = [len(node.cores) for node in self.nodes]
        self.smallest_size = min(self.sizes, default=0)
        self.layouts = self._lay_out_cores()

        self.gpus: list[Gpu] = []
        self.gpu_nodes: list[int] = []
        self.gpus_on: list[range] = []
        for number, node in enumerate(self.nodes):
            self.gpus_on.append(range(len(self.gpus), len(self.gpus) + len(node.gpus)))
            self.gpus += node.gpus
            self.gpu_nodes += [number] * len(node.gpus)

        limits = self._list_accounts()
        self.accounts = list(limits)
        self.account_numbers = {account: number for number, account in enumerate(limits)}
        self.capacities = array("q", [min(limit, UNLIMITED) for limit in limits.values()])
        self.pools_on = [
            {pool: self.account_numbers[Account(node.name, pool)] for pool in node.pools}
            for node in self.nodes
        ]
        self.node_pools = {pool for node in self.nodes for pool in node.pools}
        self.shared_pools = {pool for name in graph.upward for pool in graph.vertices[name].pools}
        self.below = self._find_nodes_below()  # by vertex that edges point to

        self._pool_routes: dict[str, Routes] = {}
        self._io_routes: dict[str, Routes] = {}
        self._with_property: dict[str, int] = {}
        self._groups: dict[str, dict[str, int]] = {}
        self._leaves: dict[str, dict[str, int]] = {}

    @cached_property
    def totals(self) -> dict[str, float]:
        return self.graph.totals()

    @cached_property
    def throughputs(self) -> dict[str, int | None]:
        return {name: self.graph.throughput(name) for name in self.graph.filesystems}

    def with_property(self, name: str) -> int:
        if name not in self._with_property:
            having = (number for number, node in enumerate(self.nodes) if name in node.properties)
            self._with_property[name] = bitset(having)
        return self._with_property[name]

    def groups(self, vertex_type: str) -> dict[str, int]:
        """The nodes below each vertex of a type, the smallest group first."""
        if vertex_type not in self._groups:
            vertices = self.graph.vertices
            found = [
                (n, nodes) for n, nodes in self.below.items() if vertices[n].type == vertex_type
            ]
            found.sort(key=lambda group: (group[1].bit_count(), group[1] & -group[1]))
            self._groups[vertex_type] = {name: nodes for name, nodes in found if nodes}
        return self._groups[vertex_type]

    def leaves(self, vertex_type: str) -> dict[str, int]:
        """The smallest of those groups, as far as they do not overlap: leaf switches, say."""
        if vertex_type not in self._leaves:
            leaves, covered = self._leaves.setdefault(vertex_type, {}), 0
            for name, nodes in self.groups(vertex_type).items():
                if not nodes & covered:
                    leaves[name] = nodes
                    covered |= nodes
        return self._leaves[vertex_type]

    def memory_account(self, node: int) -> int:
        return self.pools_on[node][MEMORY]

    def pool_routes(self, pool: str) -> Routes:
        """For each node, itself and the vertices upstream of it, if they hold this pool."""

        def find(node: int) -> tuple[int, ...]:
            holders = self.graph.upstream([self.names[node]])
            numbers = (self.account_numbers.get(Account(name, pool)) for name in holders)
            return tuple(number for number in numbers if number is not None)

        if pool not in self._pool_routes:
            nodes = bitset(number for number, pools in enumerate(self.pools_on) if pool in pools)
            shared = self._with_nodes_behind(Account(name, pool) for name in self.below)
            nodes = nodes or reduce(or_, shared.values(), 0)
            self._pool_routes[pool] = Routes(nodes, shared, find)
        return self._pool_routes[pool]

    def io_routes(self, filesystem: str) -> Routes:
        """For each node, the limited edges on its path to a file system, and then that."""

        def find(node: int) -> tuple[int, ...]:
            path = self.graph.path(self.names[node], filesystem)
            edges = [Account(e.source, target=e.target) for e in path if e.bandwidth is not None]
            return tuple(self.account_numbers[key] for key in [*edges, Account(filesystem, IO)])

        if filesystem not in self._io_routes:
            steps = (edge for name in self.below for edge in self.graph.path(name, filesystem)[:1])
            shared = self._with_nodes_behind(Account(e.source, target=e.target) for e in steps)
            self._io_routes[filesystem] = Routes(self.below[filesystem], shared, find)
        return self._io_routes[filesystem]

    def nodes_behind(self, account: int) -> int:
        """The nodes that share an account; none if it is one node's own."""
        return self.below.get(self.accounts[account].vertex, 0)

    def _with_nodes_behind(self, accounts: Iterable[Account]) -> dict[int, int]:
        numbers = self.account_numbers
        return {numbers[key]: self.below[key.vertex] for key in accounts if key in numbers}

    def _lay_out_cores(self) -> list[CoreLayout]:
        layouts: list[CoreLayout] = []
        previous: tuple[Core, ...] | None = None
        for node in self.nodes:
            if node.cores is previous or node.cores == previous:
                layouts.append(layouts[-1])
                continue
            domains: dict[int, int] = {}
            for core in node.cores:
                domains[core.numa] = domains.get(core.numa, 0) | 1 << core.id
            layouts.append(CoreLayout(sum(domains.values()), domains))
            previous = node.cores
        return layouts

    def _list_accounts(self) -> dict[Account, int]:
        limits = {Account(name, IO): UNLIMITED for name in self.graph.filesystems}
        for vertex in self.graph.vertices.values():
            for pool, amount in vertex.pools.items():
                limits[Account(vertex.name, pool)] = amount
        for source, target, bandwidth in self.graph.edges:
            if bandwidth is not None:
                limits[Account(source, "", target)] = bandwidth
        return limits

    def _find_nodes_below(self) -> dict[str, int]:
        below = dict.fromkeys(self.graph.upward, 0)
        for number, name in enumerate(self.names):
            for edge in self.graph.edges_from.get(name, ()):
                below[edge.target] |= 1 << number
        for name in self.graph.upward:
            for edge in self.graph.edges_from.get(name, ()):
                below[edge.target] |= below[name]
        return below
