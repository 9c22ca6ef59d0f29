"""The resource graph as users hold it: a `networkx.DiGraph`. docs/resources.md has its attributes.

networkx takes a sixth of a second to import, so this file is imported only when a user gives a
graph or asks for one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from numbers import Real
from typing import Any

import networkx

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.formats.quantities import parse_rate
from nestor.protocol.replies import Usage
from nestor.resources.allocation import GPU, MEMORY, WHOLE_GPU
from nestor.resources.graph import FILESYSTEM, NODE, Edge, ResourceGraph, Vertex

_VERTEX_KEYS = ("type", "has", "properties")
_POOL_KEYS = {"core", "cores", "cpus", "gpu", "gpus", "mem", "memory", "pools"}
_EXPORTED_POOL = "pool."  # GraphML has no tables, so the export has an attribute for each pool


def to_digraph(usage: Usage) -> networkx.DiGraph[str]:
    graph: networkx.DiGraph[str] = networkx.DiGraph()
    for vertex in usage["vertices"]:
        graph.add_node(
            vertex["name"],
            type=vertex["type"],
            has=vertex["total"],
            properties=list(vertex["properties"]),
            free=vertex["free"],
            drained=vertex["drained"],
        )
    for edge in usage["edges"]:
        limit = {} if edge["bandwidth"] is None else {"bandwidth": edge["bandwidth"]}
        graph.add_edge(edge["from"], edge["to"], used=edge["used"], **limit)
    return graph


def from_digraph(graph: object) -> ResourceGraph:
    """A node whose cores the graph does not count has none in the result."""
    if not isinstance(graph, networkx.DiGraph) or graph.is_multigraph():
        raise RefusedError(
            f"a {type(graph).__name__} is no machine; give a path or a networkx.DiGraph"
        )
    vertices, edges = [], []
    for name, attributes in graph.nodes.items():
        with naming(f"vertex {name!r:.60}"):
            vertices.append(_vertex(name, attributes))
    for source, target, attributes in graph.edges(data=True):
        with naming(f"edge {source} -> {target}"):
            edges.append(Edge(source, target, _bandwidth(attributes)))
    _check_structure(graph, vertices)
    return ResourceGraph(vertices, edges)


def _vertex(name: object, attributes: Mapping[Any, Any]) -> Vertex:
    from nestor.resources.description import VertexEntry, check_word, describe  # imports pydantic

    if not isinstance(name, str):
        raise RefusedError("its name is not a string; see networkx.relabel_nodes")
    check_word("vertex", name)
    _check_keys(attributes, _VERTEX_KEYS)
    for key in attributes.keys() & _POOL_KEYS:
        raise RefusedError(f'has the attribute {key}; write its pools as has={{"core": 4}}')
    if "type" not in attributes:
        raise RefusedError('has no type; give it type="node", "switch", "filesystem" or another')
    fields = {key: attributes[key] for key in _VERTEX_KEYS if key in attributes}
    if isinstance(words := fields.get("properties"), str | tuple | set | frozenset):
        fields["properties"] = [
            *filter(None, words.split(",") if isinstance(words, str) else words)
        ]
    entry = VertexEntry.check({"names": name, **fields})
    exported = (key for key in map(str, attributes) if key.startswith(_EXPORTED_POOL))
    has = {key.removeprefix(_EXPORTED_POOL): attributes[key] for key in exported} | entry.has
    if str(has.get(MEMORY)).isdecimal() and not isinstance(has[MEMORY], str):
        has[MEMORY] = f"{has[MEMORY]}B"  # in Python a bare number is bytes
    last_share = WHOLE_GPU  # a child may hold a fraction of a GPU
    if isinstance(gpus := has.get(GPU), float) and 0 < gpus < math.inf:
        has[GPU] = math.ceil(gpus)
        last_share = max(WHOLE_GPU - round((has[GPU] - gpus) * WHOLE_GPU), 1)
    entry.has.update(has)
    vertex = describe(entry)
    last = [gpu._replace(thousandths=last_share) for gpu in vertex.gpus[-1:]]
    return replace(vertex, name=name, gpus=(*vertex.gpus[:-1], *last))


def _bandwidth(attributes: Mapping[Any, Any]) -> int | None:
    _check_keys(attributes, ("bandwidth",))
    rate = attributes.get("bandwidth")
    if rate is None or rate == math.inf:
        return None
    if isinstance(rate, str):
        return parse_rate(rate, bare=False)
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 <= float(rate) < 2**63:
        raise RefusedError(f'{rate!r:.40} is no bandwidth; give bytes a second, or "5GB/s"')
    return math.ceil(float(rate))


def _check_keys(attributes: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    """Other attributes are the user's own, such as a layout, unless they look like a slip."""
    for key in attributes.keys() - {*known, "free", "used", "drained"}:
        if close := get_close_matches(str(key).lower(), known, 1, cutoff=0.75):
            raise RefusedError(f"has the attribute {key}; did you mean {close[0]}?")


def _check_structure(graph: networkx.DiGraph[str], vertices: list[Vertex]) -> None:
    nodes = {vertex.name for vertex in vertices if vertex.type == NODE}
    if not nodes:
        raise RefusedError('the graph has no node; add a vertex with type="node"')
    direction = "point edges from the nodes toward what they share"
    for source, target in graph.in_edges(nodes):
        raise RefusedError(f"the edge {source} -> {target} leads to a node; {direction}")
    if not networkx.is_directed_acyclic_graph(graph):
        cycle = [source for source, *_ in networkx.find_cycle(graph)]
        raise RefusedError(f"the edges form a cycle, {' -> '.join(cycle + cycle[:1])}; {direction}")
    reached = {name for layer in networkx.bfs_layers(graph, list(nodes)) for name in layer}
    for vertex in vertices:
        if vertex.name not in reached and (vertex.type == FILESYSTEM or vertex.pools):
            what = "file system" if vertex.type == FILESYSTEM else "pools of"
            raise RefusedError(f"no node can reach the {what} {vertex.name}; {direction}")
        if vertex.type == FILESYSTEM:
            _check_one_path(graph, vertex.name)


def _check_one_path(graph: networkx.DiGraph[str], filesystem: str) -> None:
    """Bandwidth is charged on each edge of the way, so there must be no choice of ways."""
    paths = dict(networkx.single_target_shortest_path(graph, filesystem))
    for name in paths:
        ways = [" -> ".join([name, *paths[step]]) for step in graph[name] if step in paths]
        if len(ways) > 1:
            raise RefusedError(
                f"there are two paths to a file system, {ways[0]} and {ways[1]}; "
                "write parallel links as one, with their bandwidth summed"
            )
