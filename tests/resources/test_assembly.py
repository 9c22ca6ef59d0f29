from dataclasses import replace

import pytest

from nestor.protocol.errors import RefusedError
from nestor.resources.assembly import assemble, machine_nodes
from nestor.resources.graph import FILESYSTEM, NODE, Core, Edge, Gpu, ResourceGraph, Vertex
from nestor.resources.machine import read_machine
from support.data import REPOSITORY

MACHINE = read_machine(REPOSITORY / "examples/machines/two-switches.toml")
CORES = (Core(0, (0, 4)), Core(1, (1, 5)))
MB = 10**6


def found(*names):
    return [Vertex(name, NODE, {"memory": 2**40}, cores=CORES) for name in names]


def test_an_instance_has_only_its_part_of_the_machine():
    graph = assemble(found("node2.example.org", "stranger"), MACHINE, {}, None)
    assert set(graph.vertices) == {"node2.example.org", "stranger", "switch1", "pfs"}
    assert set(graph.edges) == {
        Edge("node2.example.org", "switch1", 192 * MB),
        Edge("switch1", "pfs", 256 * MB),
    }
    described, stranger = graph.nodes
    assert (described.cores, described.pools) == (CORES[:1], {"memory": 4 * 2**30})
    assert [stranger] == found("stranger")


def test_one_node_describes_all_but_cannot_raise_what_was_found():
    gpus, own_gpus = (Gpu(0, "0"), Gpu(1, "1")), (Gpu(0, "5"),)
    pools = {"memory": 2**50, "cache": 7}
    described = Vertex("node", NODE, pools, frozenset({"fast"}), (Core(0),) * 9, gpus)
    nodes = [*found("a"), replace(*found("b"), gpus=own_gpus)]
    a, b = assemble(nodes, ResourceGraph([described]), {}, None).nodes
    assert a == Vertex("a", NODE, {"memory": 2**40, "cache": 7}, frozenset({"fast"}), CORES, gpus)
    assert b == replace(a, name="b", gpus=own_gpus)


def test_one_named_node_describes_only_itself():
    machine = ResourceGraph([Vertex("a", NODE, properties=frozenset({"big"}))])
    graph = assemble(found("a", "b"), machine, {}, None)
    assert [node.properties for node in graph.nodes] == [{"big"}, set()]


def test_limits_of_the_whole_instance():
    graph = assemble(found("a", "instance"), None, {"licence": 4}, 5)
    assert graph.vertices["instance_"].pools == {"licence": 4}
    assert graph.vertices["filesystem"].type == FILESYSTEM
    assert set(graph.edges) == {
        Edge("a", "instance_"),
        Edge("instance", "instance_"),
        Edge("instance_", "filesystem", 5),
    }


def test_io_caps_the_machines_only_file_system():
    graph = assemble(found("node0", "node2"), MACHINE, {}, 5)
    assert (graph.filesystems, graph.throughput("pfs")) == (["pfs"], 5)


def test_io_is_refused_with_several_file_systems():
    machine = ResourceGraph(
        [*MACHINE.vertices.values(), Vertex("home", FILESYSTEM)],
        [*MACHINE.edges, Edge("switch0", "home")],
    )
    with pytest.raises(RefusedError, match="file systems pfs, home"):
        assemble(found("node0"), machine, {}, 5)


@pytest.mark.parametrize("pool", ["core", "gpu", "memory"])
def test_a_nodes_pool_is_no_shared_limit(pool):
    with pytest.raises(RefusedError, match=f"{pool} belongs to each node"):
        assemble(found("a"), None, {pool: 1}, None)


def test_emulation_keeps_the_machine_but_binds_nothing():
    graph = assemble(machine_nodes(MACHINE, 8), MACHINE, {}, None)
    assert (graph.vertices, set(graph.edges)) == (MACHINE.vertices, set(MACHINE.edges))
    machine = ResourceGraph([*found("bound"), Vertex("uncounted", NODE)])
    assert [node.cores for node in machine_nodes(machine, 1)] == [(Core(0), Core(1)), (Core(0),)]
