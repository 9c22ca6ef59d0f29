"""Builds an instance's graph from the nodes that its brokers found and what the user described."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import match_hosts
from nestor.resources.allocation import CORE, GPU, IO
from nestor.resources.discovery import unbound_cores
from nestor.resources.graph import FILESYSTEM, NODE, Core, Edge, ResourceGraph, Vertex

SHARED = "shared"  # the type of the vertex that stands for `--resource` and `--io`


def assemble(
    nodes: Sequence[Vertex], machine: ResourceGraph | None, pools: Mapping[str, int], io: int | None
) -> ResourceGraph:
    """The nodes, the part of the machine above them, and the limits of the whole instance."""
    vertices = {node.name: node for node in nodes}
    edges = _attach_machine(vertices, machine) if machine is not None else []
    for pool in pools:
        if pool == IO:
            raise RefusedError("io is not a pool to set with --resource; use --io RATE")
        if pool in (CORE, GPU) or any(pool in vertices[node.name].pools for node in nodes):
            raise RefusedError(
                f"{pool} belongs to each node and cannot be one limit for the instance; "
                "set it with `has` in a machine file"
            )
    filesystems = [name for name, vertex in vertices.items() if vertex.type == FILESYSTEM]
    if io is not None and len(filesystems) > 1:
        raise RefusedError(
            f"--io is one limit, but the machine has the file systems {', '.join(filesystems)}; "
            "give their edges a bandwidth in the machine file"
        )
    if io is not None and filesystems:
        vertices[filesystems[0]] = _amend(vertices[filesystems[0]], Vertex("", "", {IO: io}))
    needs_filesystem = io is not None and not filesystems
    if pools or needs_filesystem:
        shared = _add(vertices, Vertex("instance", SHARED, dict(pools)))
        edges += [Edge(node.name, shared) for node in nodes]
        if needs_filesystem:
            edges.append(Edge(shared, _add(vertices, Vertex("filesystem", FILESYSTEM)), io))
    return ResourceGraph(vertices.values(), edges)


def machine_nodes(machine: ResourceGraph, default_cores: int) -> list[Vertex]:
    """The machine's nodes as this host can emulate them: with no core bound to a CPU."""
    default = unbound_cores(default_cores)

    @cache
    def unbind(cores: tuple[Core, ...]) -> tuple[Core, ...]:
        return tuple(core._replace(cpus=()) for core in cores) or default

    return [replace(node, cores=unbind(node.cores)) for node in machine.nodes]


def _attach_machine(vertices: dict[str, Vertex], machine: ResourceGraph) -> list[Edge]:
    """Amends the nodes in `vertices`, adds what lies above them, and returns the edges."""
    described = [node.name for node in machine.nodes]
    descriptions = match_hosts(vertices, described)
    if len(described) == 1 and not descriptions:
        descriptions = dict.fromkeys(vertices, described[0])
    edges = []
    for name, description in descriptions.items():
        vertices[name] = _amend(vertices[name], machine.vertices[description])
        edges += [edge._replace(source=name) for edge in machine.edges_from.get(description, ())]
    above = set(machine.upstream({edge.target for edge in edges}))
    for name, vertex in machine.vertices.items():
        if name in above:
            if name in vertices or vertex.type == NODE:
                raise RefusedError(
                    f"an edge of the machine leads to {name}, which is a node; "
                    "point edges from the nodes toward what they share"
                )
            vertices[name] = vertex
            edges += machine.edges_from.get(name, ())
    return edges


def _amend(found: Vertex, described: Vertex) -> Vertex:
    """A description adds what cannot be discovered, and may only lower what was."""
    pools = dict(found.pools)
    for pool, amount in described.pools.items():
        pools[pool] = min(amount, pools.get(pool, amount))
    return replace(
        found,
        pools=pools,
        properties=found.properties | described.properties,
        cores=found.cores[: len(described.cores) or None],
        gpus=found.gpus[: len(described.gpus) or None] or described.gpus,
    )


def _add(vertices: dict[str, Vertex], vertex: Vertex) -> str:
    """Adds a vertex of our own making, under a name that no host or switch has."""
    while vertex.name in vertices:
        vertex = replace(vertex, name=vertex.name + "_")
    vertices[vertex.name] = vertex
    return vertex.name
