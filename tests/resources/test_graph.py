import msgpack
import networkx
import pytest

from nestor.protocol.errors import RefusedError
from nestor.resources.graph import Edge, ResourceGraph, Vertex
from support.scheduling import Bench, node, tree

VERTICES = [node("n"), Vertex("a", "switch"), Vertex("b", "switch"), Vertex("pfs", "filesystem")]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("n-a a-b b-a", "cycle, a -> b -> a"),
        ("n-n", "cycle, n -> n"),
        ("n-c", "unknown vertex c"),
        ("n-a n-a", "two edges n -> a"),
        ("n-a n-b a-pfs b-pfs", "n has two paths to the file system pfs, by a and by b"),
        ("n-a a-pfs a-b b-pfs", "a has two paths"),
    ],
)
def test_a_senseless_graph_is_refused(edges, message):
    with pytest.raises(RefusedError, match=message):
        ResourceGraph(VERTICES, [Edge(*edge.split("-")) for edge in edges.split()])


def test_names_are_unique():
    with pytest.raises(RefusedError, match="two vertices are named n"):
        ResourceGraph([node("n"), node("n")])


def test_throughput_is_the_narrowest_cut():
    edges = [Edge("n", "a", 30), Edge("a", "pfs", 50), Edge("b", "pfs", 70)]
    assert ResourceGraph(VERTICES, edges).totals() == {"core": 4, "io": 30}
    assert "io" not in tree().totals()


@pytest.mark.parametrize(
    "graph", [ResourceGraph([]), tree(uplink=5, gpus=2, properties=["a"], disk=3)]
)
def test_a_graph_survives_msgpack(graph):
    assert ResourceGraph.unpack(msgpack.unpackb(msgpack.packb(graph.pack()))) == graph


def test_a_grant_keeps_ids_and_zeroes_what_was_not_granted():
    graph = tree(uplink=100, licence=2, gpus=2, memory=10)
    bench = Bench(graph)
    bench.start(gpus_per_task=1)
    granted = graph.grant(bench.start(tasks=2, gpus_per_task=0.25, memory_per_task=3).allocation)
    [own] = granted.nodes
    assert list(granted.vertices) == ["n0", "leaf0", "top", "pfs"]
    assert [core.id for core in own.cores] == [1, 2]
    assert [(gpu.name, gpu.thousandths) for gpu in own.gpus] == [("1", 500)]
    assert granted.totals() == {"core": 2, "gpu": 0.5, "memory": 6, "licence": 0, "io": 0}


def test_exports():
    graph = tree(uplink=10**9, licence=2)
    parsed = networkx.parse_graphml(graph.to_graphml())
    assert parsed.nodes["n0"]["pool.core"] == 4
    assert parsed.edges["leaf1", "top"]["bandwidth"] == 10**9
    assert '"leaf1" -> "top" [label="1' in graph.to_dot()
    assert '"a\\"b"' in ResourceGraph([node('a"b')]).to_dot()
