"""Reads a description of a machine: TOML, Slurm's topology.conf, hwloc XML, or a networkx graph.

docs/machines.md defines the TOML form, which may include the other two.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.documents import Section
from nestor.protocol.formats.hostlist import count_names, expand
from nestor.protocol.formats.input_files import FilePath, naming
from nestor.protocol.formats.parsing import read_toml
from nestor.protocol.formats.quantities import parse_rate
from nestor.protocol.settings import MACHINE_SUFFIX
from nestor.protocol.wire import unpack
from nestor.resources.description import VertexEntry, describe
from nestor.resources.graph import NODE, Edge, ResourceGraph, Vertex
from nestor.resources.hwloc import read_hwloc
from nestor.resources.slurm_topology import read_topology

if TYPE_CHECKING:
    import networkx


class _EdgeEntry(Section):
    sources: str | list[str] = Field(alias="from")
    to: str | None = None
    bandwidth: Any = None


class _MachineFile(Section):
    topology: str | None = None
    vertex: list[VertexEntry] = Field(default_factory=list)
    edge: list[_EdgeEntry] = Field(default_factory=list)


def read_machine(path: "FilePath | networkx.DiGraph[str]") -> ResourceGraph:
    """A node whose cores the file does not count has none in the result."""
    if not isinstance(path, str | os.PathLike):
        from nestor.resources.digraph import from_digraph  # networkx is slow to import

        with naming("machine"):
            return from_digraph(path)
    path = Path(path)
    match path.suffix.lower():
        case ".toml":
            with naming(path):
                return _read_toml(path)
        case suffix if suffix == MACHINE_SUFFIX:
            with naming(path):
                return _read_kept(path)
        case ".conf":
            return read_topology(path)
        case ".xml":
            return ResourceGraph([read_hwloc(path)])
    raise RefusedError(
        f"{path}: unknown kind of machine file; end its name in .toml, .conf (Slurm's "
        "topology.conf) or .xml (hwloc)"
    )


def _read_kept(path: Path) -> ResourceGraph:
    """The copy that an instance keeps of a graph that it was given."""
    try:
        return ResourceGraph.unpack(unpack(path.read_bytes()))
    except (OSError, ValueError, TypeError, LookupError):
        raise RefusedError("is missing or damaged; give the machine again") from None


def _read_toml(path: Path) -> ResourceGraph:
    file = _MachineFile.check(read_toml(path))
    _check_total("vertex", [entry.names for entry in file.vertex])
    _check_total("edge", [entry.sources for entry in file.edge])
    topology = read_topology(path.parent / file.topology) if file.topology else ResourceGraph([])
    vertices = _vertices(file.vertex, topology, path.parent)
    edges = _edges(file.edge, topology, vertices)
    graph = ResourceGraph(vertices.values(), edges)
    if not graph.nodes:
        raise RefusedError('describes no node; add a [[vertex]] with type = "node"')
    targets = {edge.target for edge in edges}
    for name, vertex in vertices.items():
        if vertex.type != NODE and vertex.pools and name not in targets:
            raise RefusedError(f"no job can reach the pools of {name}; add an [[edge]] to it")
    return graph


def _vertices(
    entries: list[VertexEntry], topology: ResourceGraph, folder: Path
) -> dict[str, Vertex]:
    vertices: dict[str, Vertex] = {}
    for number, entry in enumerate(entries, 1):
        with naming(_place("vertex", number, entry.names)):
            template = describe(entry, folder)
            for name in expand(_hostlist(entry.names)):
                if name in vertices:
                    raise RefusedError(f"{name} is described twice; keep one entry for it")
                if (known := topology.vertices.get(name, template).type) != entry.type:
                    raise RefusedError(f"{name} is a {known} in the topology; give it that type")
                vertices[name] = replace(template, name=name)
    return {**topology.vertices, **vertices}


def _edges(
    entries: list[_EdgeEntry], topology: ResourceGraph, vertices: dict[str, Vertex]
) -> list[Edge]:
    uplinks = {edge.source: edge.target for edge in topology.edges}
    edges: dict[tuple[str, str], Edge] = {}
    for number, entry in enumerate(entries, 1):
        with naming(_place("edge", number, entry.sources)):
            rate = None if entry.bandwidth is None else parse_rate(str(entry.bandwidth), bare=False)
            for source in expand(_hostlist(entry.sources)):
                target = entry.to or uplinks.get(source)
                if target is None:
                    raise RefusedError(f"no topology says what {source} leads to; add `to`")
                for name in (source, target):
                    if name not in vertices:
                        raise RefusedError(f"unknown vertex {name!r:.60}; add a [[vertex]] for it")
                if vertices[target].type == NODE:
                    raise RefusedError(
                        f"leads to the node {target}; point edges from nodes to what they share"
                    )
                if (source, target) in edges:
                    raise RefusedError(
                        f"is a second path from {source} to {target}; "
                        "write one edge with their bandwidth summed"
                    )
                edges[source, target] = Edge(source, target, rate)
    included = {(edge.source, edge.target): edge for edge in topology.edges}
    return list((included | edges).values())


def _check_total(kind: str, entries: list[str | list[str]]) -> None:
    """Counts the names of all entries before any is made."""
    total = 0
    for number, names in enumerate(entries, 1):
        with naming(_place(kind, number, names)):
            if not (count := count_names(_hostlist(names))):
                raise RefusedError("names nothing; give a name or a hostlist like node[0-3]")
            total += count
            if total > (most := limits.HOSTLIST_NAMES):
                raise RefusedError(f"makes more than {most:,} in all; describe fewer")


def _place(kind: str, number: int, names: str | list[str]) -> str:
    return f"{kind} {number} ({'from ' * (kind == 'edge')}{names!r:.60})"


def _hostlist(names: str | list[str]) -> str:
    return names if isinstance(names, str) else ",".join(names)
