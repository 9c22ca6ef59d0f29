import networkx
import pytest

from nestor.protocol.errors import RefusedError
from nestor.resources.digraph import from_digraph, to_digraph
from nestor.resources.graph import Edge
from nestor.simulator import read_trace, simulate
from support.data import REPOSITORY
from support.scheduling import Bench, tree


@pytest.fixture
def machine():
    graph = networkx.DiGraph([("n", "leaf"), ("leaf", "pfs")])
    graph.add_node("n", type="node", has={"core": 2})
    graph.add_node("leaf", type="switch")
    graph.add_node("pfs", type="filesystem")
    return graph


def test_amounts_are_numbers_or_text_and_other_attributes_are_ignored(machine):
    machine.add_node(
        "n", has={"memory": 1000, "gpu": 1.5, "ssd": "1k"}, properties={"x"}, pos=(0, 1)
    )
    machine.add_edge("n", "leaf", bandwidth="8Gbit/s", color="red")
    machine.add_edge("leaf", "pfs", bandwidth=2e9)
    graph = from_digraph(machine)
    assert graph.totals() == {"core": 0, "gpu": 1.5, "memory": 1000, "ssd": 1024, "io": 10**9}
    assert graph.vertices["n"].properties == {"x"}
    assert graph.edges == [Edge("n", "leaf", 10**9), Edge("leaf", "pfs", 2 * 10**9)]
    assert machine.nodes["n"]["has"]["memory"] == 1000  # the user's graph is left as it was


def test_what_is_handed_out_is_taken_back():
    bench = Bench(tree(uplink=10**9, licence=2, gpus=1))
    grant = bench.dispatcher.graph.grant(bench.start(gpus_per_task=0.5).allocation)
    for graph in bench.dispatcher.graph, grant:
        exported = networkx.parse_graphml(graph.to_graphml())
        for given in to_digraph(Bench(graph).dispatcher.usage()), exported:
            again = from_digraph(given)
            assert again.totals() == graph.totals()
            assert set(again.edges) == set(graph.edges)


def test_the_simulator_takes_a_graph_as_it_takes_a_file():
    traces = REPOSITORY / "examples" / "traces"
    from_file = read_trace(traces / "io-mix.json", machine=traces / "small-cluster.toml")
    graph = to_digraph(Bench(from_file.machine).dispatcher.usage())
    from_graph = read_trace(traces / "io-mix.json", machine=graph)
    assert simulate(from_graph, "easy").metrics == simulate(from_file, "easy").metrics


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        (7, {"type": "node"}, "vertex 7: its name is not a string"),
        ("a,b", {"type": "node"}, "cannot name a vertex"),
        ("new", {}, "vertex 'new': has no type"),
        ("n", {"type": "Nodes"}, "misspelt"),
        ("n", {"type": "switch", "has": {}}, "the graph has no node"),
        ("n", {"cores": 4}, "has the attribute cores; write its pools as has="),
        ("n", {"propertys": ["x"]}, "did you mean properties"),
        ("n", {"has": 4}, "vertex 'n': .*has"),
        ("n", {"has": {"core": 0}}, "has 0 cores"),
        ("n", {"has": {"gpu": -0.5}}, "not a count"),
        ("leaf", {"has": {"core": 1}}, "cannot have cores"),
        ("tape", {"type": "filesystem"}, "no node can reach the file system tape"),
        ("rack", {"type": "rack", "has": {"power": 1}}, "no node can reach the pools of rack"),
    ],
)
def test_a_bad_vertex_is_refused(machine, name, attributes, message):
    machine.add_node(name, **attributes)
    with pytest.raises(RefusedError, match=message):
        from_digraph(machine)


@pytest.mark.parametrize(
    ("ends", "attributes", "message"),
    [
        (("pfs", "leaf"), {}, "cycle, leaf -> pfs -> leaf"),
        (("leaf", "n"), {}, "leaf -> n leads to a node"),
        (("n", "pfs"), {}, "two paths to a file system, n -> leaf -> pfs and n -> pfs"),
        (("n", "laef"), {}, "vertex 'laef': has no type"),
        (("n", "leaf"), {"bandwith": 1}, "edge n -> leaf: .*did you mean bandwidth"),
        (("n", "leaf"), {"bandwidth": -1}, "-1 is no bandwidth"),
        (("n", "leaf"), {"bandwidth": float("nan")}, "nan is no bandwidth"),
        (("n", "leaf"), {"bandwidth": "fast"}, "edge n -> leaf: .*fast"),
    ],
)
def test_a_bad_edge_is_refused(machine, ends, attributes, message):
    machine.add_edge(*ends, **attributes)
    with pytest.raises(RefusedError, match=message):
        from_digraph(machine)


@pytest.mark.parametrize("kind", [networkx.Graph, networkx.MultiDiGraph, dict])
def test_only_a_digraph_will_do(kind):
    with pytest.raises(RefusedError, match=f"a {kind.__name__} is no machine"):
        from_digraph(kind())
