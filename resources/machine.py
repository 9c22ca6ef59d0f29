"""Reads a description of a machine: TOML, Slurm's topology.conf or hwloc XML.

docs/machines.md defines the TOML form, which may include the other two.
"""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.documents import Section
from nestor.protocol.formats.hostlist import count_names, expand
from nestor.protocol.formats.input_files import FilePath, naming
from nestor.protocol.formats.parsing import read_toml
from nestor.protocol.formats.quantities import parse_amount, parse_rate, parse_size
from nestor.resources.discovery import unbound_cores
from nestor.resources.graph import FILESYSTEM, NODE, Edge, Gpu, ResourceGraph, Vertex
from nestor.resources.hwloc import read_hwloc
from nestor.resources.slurm_topology import read_topology

_GPUS_PER_NODE = 1024
# Any name makes a pool, so these slips would otherwise pass as pools that nothing asks for.
_MISTAKEN_POOLS = {
    **dict.fromkeys(("cores", "cpu", "cpus", "ncpus"), "core"),
    **dict.fromkeys(("gpus", "ngpus"), "gpu"),
    **dict.fromkeys(("mem", "ram"), "memory"),
}
_shared_cores = lru_cache(maxsize=16)(unbound_cores)


class _VertexEntry(Section):
    names: str | list[str]
    type: str = Field(min_length=1)
    has: dict[str, Any] = Field(default_factory=dict)
    properties: list[str] = Field(default_factory=list)
    hwloc: str | None = None


class _EdgeEntry(Section):
    sources: str | list[str] = Field(alias="from")
    to: str | None = None
    bandwidth: Any = None


class _MachineFile(Section):
    topology: str | None = None
    vertex: list[_VertexEntry] = Field(default_factory=list)
    edge: list[_EdgeEntry] = Field(default_factory=list)


def read_machine(path: FilePath) -> ResourceGraph:
    """A node whose cores the file does not count has none in the result."""
    path = Path(path)
    match path.suffix.lower():
        case ".toml":
            with naming(path):
                return _read_toml(path)
        case ".conf":
            return read_topology(path)
        case ".xml":
            return ResourceGraph([read_hwloc(path)])
    raise RefusedError(
        f"{path}: unknown kind of machine file; end its name in .toml, .conf (Slurm's "
        "topology.conf) or .xml (hwloc)"
    )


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
    entries: list[_VertexEntry], topology: ResourceGraph, folder: Path
) -> dict[str, Vertex]:
    vertices: dict[str, Vertex] = {}
    for number, entry in enumerate(entries, 1):
        with naming(_place("vertex", number, entry.names)):
            template = _template(entry, folder)
            for name in expand(_hostlist(entry.names)):
                if name in vertices:
                    raise RefusedError(f"{name} is described twice; keep one entry for it")
                if (known := topology.vertices.get(name, template).type) != entry.type:
                    raise RefusedError(f"{name} is a {known} in the topology; give it that type")
                vertices[name] = replace(template, name=name)
    return {**topology.vertices, **vertices}


def _template(entry: _VertexEntry, folder: Path) -> Vertex:
    """What all the vertices of an entry share, so that 10,000 nodes hold one tuple of cores."""
    pools = {pool: _amount(pool, value) for pool, value in entry.has.items()}
    spelling = re.sub(r"[\W_]", "", entry.type.lower()).removesuffix("s")
    if spelling in (NODE, FILESYSTEM) and entry.type != spelling:
        raise RefusedError(f'the type {entry.type!r:.40} is misspelt; use type = "{spelling}"')
    if entry.type != NODE and (entry.hwloc or "core" in pools or "gpu" in pools):
        raise RefusedError(f'a {entry.type!r:.40} cannot have cores or GPUs; use type = "node"')
    for name in entry.properties:
        _check_word("property", name)
    node = read_hwloc(folder / entry.hwloc) if entry.hwloc else Vertex("", entry.type)
    cores, gpus = node.cores, node.gpus
    if (count := pools.pop("core", None)) is not None:
        if not 1 <= count <= limits.CORES_PER_NODE:
            raise RefusedError(f"has {count} cores; give 1 to {limits.CORES_PER_NODE}")
        cores = cores[:count] if count <= len(cores) else _shared_cores(count)
    if (count := pools.pop("gpu", None)) is not None:
        if count > _GPUS_PER_NODE:
            raise RefusedError(f"has {count} GPUs; give at most {_GPUS_PER_NODE}")
        gpus = gpus[:count] + tuple(Gpu(id, str(id)) for id in range(len(gpus), count))
    return Vertex("", entry.type, {**node.pools, **pools}, frozenset(entry.properties), cores, gpus)


def _amount(pool: str, value: object) -> int:
    _check_word("pool", pool)
    meant = _MISTAKEN_POOLS.get(pool.lower(), pool.lower())
    if meant in _MISTAKEN_POOLS.values() and meant != pool:
        raise RefusedError(f"has {pool}, which Nestor calls {meant}; rename it")
    with naming(pool):
        if pool == "memory":
            return parse_size(str(value), bare=False)
        if pool in ("core", "gpu") and not str(value).strip().isdecimal():
            raise RefusedError(f"{value!r:.60} is not a count; write a whole number")
        return parse_amount(str(value))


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


def _check_word(kind: str, name: str) -> None:
    if not re.fullmatch(r"\w[\w.:+/-]*", name):
        raise RefusedError(f"{name!r:.60} cannot name a {kind}; use letters, digits, _ and -")
