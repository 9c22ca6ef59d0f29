"""The resource graph: what an instance has, and how it is connected.

Edges point from the nodes toward what they share. Cores and GPUs are pools of ids on a node, not
vertices. Scheduling never walks this graph: the ledger compiles it into indexes once. Users hold a
networkx graph instead (digraph.py), which the brokers do without since it is slow to import.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NamedTuple

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.quantities import format_rate
from nestor.resources.allocation import CORE, GPU, IO, Account, Allocation, Part, whole_gpus
from nestor.resources.bitsets import members

if TYPE_CHECKING:
    import networkx

NODE = "node"
SWITCH = "switch"
FILESYSTEM = "filesystem"
_NO_PART = Part()


class Core(NamedTuple):
    id: int  # unique on its node, and the same at every depth of the job tree
    cpus: tuple[int, ...] = ()  # its hardware threads; empty if tasks are not bound
    numa: int = 0


class Gpu(NamedTuple):
    id: int
    name: str  # what a task's visibility variable holds for it: an index or a UUID
    vendor: str = "nvidia"  # or "amd"
    numa: int = 0
    thousandths: int = 1000  # less in a child that was granted a fraction


@dataclass(frozen=True, slots=True)
class Vertex:
    name: str
    type: str
    pools: Mapping[str, int] = field(default_factory=dict)  # all but cores and GPUs
    properties: frozenset[str] = frozenset()
    cores: tuple[Core, ...] = ()
    gpus: tuple[Gpu, ...] = ()


class Edge(NamedTuple):
    source: str
    target: str
    bandwidth: int | None = None  # bytes a second; None is unlimited


class ResourceGraph:
    """An immutable graph of resources. One that makes no sense is refused as it is built."""

    def __init__(self, vertices: Iterable[Vertex], edges: Iterable[Edge] = ()) -> None:
        self.vertices: dict[str, Vertex] = {}
        for vertex in vertices:
            if self.vertices.setdefault(vertex.name, vertex) is not vertex:
                raise RefusedError(f"two vertices are named {vertex.name}; rename one")
        self.edges = list(edges)
        self.edges_from = self._group_edges()
        self.upward = self._sort_upward()  # the targets of edges, each after its sources
        self.filesystems = [name for name in self.upward if self.vertices[name].type == FILESYSTEM]
        self._next_edge = {name: self._trace_paths(name) for name in self.filesystems}
        self._cores_by_id: dict[str, dict[int, Core]] = {}

    @property
    def nodes(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices.values() if vertex.type == NODE]

    def cores_by_id(self, node: str) -> Mapping[int, Core]:
        if node not in self._cores_by_id:
            self._cores_by_id[node] = {core.id: core for core in self.vertices[node].cores}
        return self._cores_by_id[node]

    def cores_held(self, allocation: Allocation, node: str) -> tuple[Core, ...]:
        known = self.cores_by_id(node)
        held = members(allocation.parts.get(node, _NO_PART).cores)
        return tuple([known[core] for core in held if core in known])

    def gpus_held(self, allocation: Allocation, node: str) -> tuple[Gpu, ...]:
        """The GPUs held on a node, each with the thousandths that are held of it."""
        held = dict(allocation.parts.get(node, _NO_PART).gpus)
        gpus = self.vertices[node].gpus if held else ()
        return tuple(gpu._replace(thousandths=held[gpu.id]) for gpu in gpus if gpu.id in held)

    def upstream(self, names: Iterable[str]) -> list[str]:
        """These vertices and all that they lead to, nearest first."""
        found = list(names)
        seen = set(found)
        for name in found:
            for edge in self.edges_from.get(name, ()):
                if edge.target not in seen:
                    seen.add(edge.target)
                    found.append(edge.target)
        return found

    def path(self, source: str, filesystem: str) -> list[Edge]:
        """The edges from a vertex to a file system; none if it is not connected."""
        next_edge, path = self._next_edge[filesystem], []
        while source in next_edge:
            path.append(next_edge[source])
            source = path[-1].target
        return path

    def throughput(self, filesystem: str) -> int | None:
        """The most that all nodes together can send to a file system; None is unlimited."""
        unlimited = float("inf")
        inflow: dict[str, float] = {node.name: unlimited for node in self.nodes}
        for name in dict.fromkeys([*inflow, *self.upward]):
            if edge := self._next_edge[filesystem].get(name):
                limit = unlimited if edge.bandwidth is None else edge.bandwidth
                inflow[edge.target] = inflow.get(edge.target, 0) + min(inflow.get(name, 0), limit)
        most = min(inflow.get(filesystem, 0), self.vertices[filesystem].pools.get(IO, unlimited))
        return None if most == unlimited else int(most)

    def totals(self) -> dict[str, float]:
        """Capacities by pool name. `io` is what can reach the file systems, if that is limited."""
        pools: Counter[str] = Counter()
        for vertex in self.vertices.values():
            pools.update(vertex.pools)
        nodes = self.nodes
        totals: dict[str, float] = {CORE: sum(len(node.cores) for node in nodes)}
        if thousandths := sum(gpu.thousandths for node in nodes for gpu in node.gpus):
            totals[GPU] = whole_gpus(thousandths)
        totals.update(pools)
        rates = [self.throughput(name) for name in self.filesystems]
        if limited := [rate for rate in rates if rate is not None]:
            totals[IO] = sum(limited)
        return totals

    def grant(self, allocation: Allocation) -> ResourceGraph:
        """The graph of a child that owns this allocation."""
        charges = allocation.charges
        nodes = [n for n, part in allocation.parts.items() if part.cores and n in self.vertices]
        vertices = []
        for name in self.upstream(nodes):
            vertex = self.vertices[name]
            pools = {pool: charges.get(Account(name, pool), 0) for pool in vertex.pools}
            if vertex.type == FILESYSTEM:  # edges alone would not tell two file systems apart
                pools[IO] = charges.get(Account(name, IO), 0)
            cores = _cores_in(vertex, allocation.parts.get(name, _NO_PART).cores)
            gpus = self.gpus_held(allocation, name)
            vertices.append(replace(vertex, pools=pools, cores=cores, gpus=gpus))
        edges = [
            edge if edge.bandwidth is None else edge._replace(bandwidth=_charge(allocation, edge))
            for vertex in vertices
            for edge in self.edges_from.get(vertex.name, ())
        ]
        return ResourceGraph(vertices, edges)

    def without(self, allocation: Allocation) -> ResourceGraph:
        """What is left when an allocation is taken away. A node left with no cores is gone."""
        vertices = {}
        for name, vertex in self.vertices.items():
            pools = {
                pool: max(0, amount - allocation.charges.get(Account(name, pool), 0))
                for pool, amount in vertex.pools.items()
            }
            cores, gpus = vertex.cores, vertex.gpus
            if part := allocation.parts.get(name):
                taken = dict(part.gpus)
                cores = _cores_in(vertex, ~part.cores)
                left = (g._replace(thousandths=g.thousandths - taken.get(g.id, 0)) for g in gpus)
                gpus = tuple(gpu for gpu in left if gpu.thousandths > 0)
            if cores or not part:
                vertices[name] = replace(vertex, pools=pools, cores=cores, gpus=gpus)
        edges = [
            edge
            if edge.bandwidth is None
            else edge._replace(bandwidth=max(0, edge.bandwidth - _charge(allocation, edge)))
            for edge in self.edges
            if edge.source in vertices and edge.target in vertices
        ]
        return ResourceGraph(vertices.values(), edges)

    def pack(self) -> dict[str, Any]:
        """Plain data for msgpack or JSON. Nodes with the same cores share one list of them."""
        layouts: dict[tuple[Core, ...], int] = {}
        vertices = [
            [
                vertex.name,
                vertex.type,
                dict(vertex.pools),
                sorted(vertex.properties),
                layouts.setdefault(vertex.cores, len(layouts)),
                [list(gpu) for gpu in vertex.gpus],
            ]
            for vertex in self.vertices.values()
        ]
        return {
            "cores": [[[c.id, list(c.cpus), c.numa] for c in cores] for cores in layouts],
            "vertices": vertices,
            "edges": [list(edge) for edge in self.edges],
        }

    @classmethod
    def unpack(cls, data: Mapping[str, Any]) -> ResourceGraph:
        layouts = [
            tuple(Core(number, tuple(cpus), numa) for number, cpus, numa in cores)
            for cores in data["cores"]
        ]
        vertices = (
            Vertex(name, kind, pools, frozenset(tags), layouts[layout], tuple(map(Gpu._make, gpus)))
            for name, kind, pools, tags, layout, gpus in data["vertices"]
        )
        return cls(vertices, map(Edge._make, data["edges"]))

    def to_networkx(self) -> networkx.DiGraph[str]:
        """A copy with the attributes `type`, `properties`, `pool.NAME` and `bandwidth`."""
        import networkx

        graph: networkx.DiGraph[str] = networkx.DiGraph()
        for vertex in self.vertices.values():
            pools = {f"pool.{pool}": amount for pool, amount in capacities(vertex).items()}
            properties = ",".join(sorted(vertex.properties))
            graph.add_node(vertex.name, type=vertex.type, properties=properties, **pools)
        for source, target, bandwidth in self.edges:
            graph.add_edge(source, target)
            if bandwidth is not None:
                graph.edges[source, target]["bandwidth"] = bandwidth
        return graph

    def to_graphml(self) -> str:
        import networkx

        return "\n".join(networkx.generate_graphml(self.to_networkx(), named_key_ids=True)) + "\n"

    def to_dot(self) -> str:
        lines = ["digraph resources {", "  rankdir=BT;"]
        for name, vertex in self.vertices.items():
            pools = [f"{pool}={amount}" for pool, amount in capacities(vertex).items()]
            label = _quote("\n".join([name, vertex.type, *pools, *sorted(vertex.properties)]))
            outline = {NODE: "box", FILESYSTEM: "cylinder"}.get(vertex.type, "ellipse")
            lines.append(f"  {_quote(name)} [label={label}, shape={outline}];")
        for source, target, bandwidth in self.edges:
            label = "" if bandwidth is None else f" [label={_quote(format_rate(bandwidth))}]"
            lines.append(f"  {_quote(source)} -> {_quote(target)}{label};")
        return "\n".join([*lines, "}", ""])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ResourceGraph):
            return NotImplemented
        return self.vertices == other.vertices and set(self.edges) == set(other.edges)

    def _group_edges(self) -> dict[str, list[Edge]]:
        edges_from: dict[str, list[Edge]] = {}
        seen = set()
        for edge in self.edges:
            ends = edge[:2]
            for name in ends:
                if name not in self.vertices:
                    raise RefusedError(
                        f"the edge {edge.source} -> {edge.target} names the unknown vertex {name}; "
                        "declare it or correct the name"
                    )
            if ends in seen:
                raise RefusedError(
                    f"there are two edges {edge.source} -> {edge.target}; "
                    "write parallel links as one, with their bandwidth summed"
                )
            seen.add(ends)
            edges_from.setdefault(edge.source, []).append(edge)
        return edges_from

    def _sort_upward(self) -> list[str]:
        sources: dict[str, list[str]] = {edge.target: [] for edge in self.edges}
        for edge in self.edges:
            if edge.source in sources:
                sources[edge.target].append(edge.source)
        try:
            return list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            raise RefusedError(
                f"the edges form a cycle, {' -> '.join(error.args[1])}; "
                "edges must point from the nodes toward what they share"
            ) from None

    def _trace_paths(self, filesystem: str) -> dict[str, Edge]:
        """The edge that each vertex takes toward a file system."""
        next_edge: dict[str, Edge] = {}
        for name in dict.fromkeys([*reversed(self.upward), *self.edges_from]):
            for edge in self.edges_from.get(name, ()):
                leads_there = edge.target == filesystem or edge.target in next_edge
                if leads_there and next_edge.setdefault(name, edge) is not edge:
                    raise RefusedError(
                        f"{name} has two paths to the file system {filesystem}, by "
                        f"{next_edge[name].target} and by {edge.target}; "
                        "write parallel links as one, with their bandwidth summed"
                    )
        return next_edge


def capacities(vertex: Vertex) -> dict[str, float]:
    """All pools of a vertex by name, with its cores and GPUs."""
    counts = {CORE: len(vertex.cores), GPU: whole_gpus(sum(g.thousandths for g in vertex.gpus))}
    return {**{pool: count for pool, count in counts.items() if count}, **vertex.pools}


def _cores_in(vertex: Vertex, ids: int) -> tuple[Core, ...]:
    cores = tuple([core for core in vertex.cores if ids >> core.id & 1])
    return vertex.cores if len(cores) == len(vertex.cores) else cores


def _charge(allocation: Allocation, edge: Edge) -> int:
    return allocation.charges.get(Account(edge.source, target=edge.target), 0)


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
