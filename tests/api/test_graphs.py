"""A networkx graph as an instance's machine, and as what the instance says that it has."""

import subprocess
import sys

import networkx
import pytest

from nestor.api import AsyncClient, RefusedError, connect, start


@pytest.fixture
def machine():
    graph = networkx.DiGraph()
    graph.add_nodes_from("ab", type="node", has={"core": 2, "memory": "1G"}, properties=["fast"])
    graph.add_node("pfs", type="filesystem")
    graph.add_edges_from([("a", "pfs"), ("b", "pfs")], bandwidth=1000)
    return graph


def test_a_graph_is_used_shown_and_resumed(machine, tmp_path):
    with start(machine=machine, emulate=True, state_dir=tmp_path / "first") as client:
        client.drain("a")
        job = client.submit(["sleep", "600"], io=400, requires="fast")
        next(event for event in client.events(job, follow=True) if event.kind == "started")
        live = client.graph()
        job.cancel()
    assert live.nodes["b"] == {
        "type": "node",
        "has": {"core": 2, "memory": 2**30},
        "properties": ["fast"],
        "free": {"core": 1, "memory": 2**30},
        "drained": False,
    }
    assert live.nodes["a"]["drained"]
    assert live.edges["b", "pfs"] == {"bandwidth": 1000, "used": 400}

    moved = (tmp_path / "first").rename(tmp_path / "moved")
    with connect(moved) as client:
        ended = client.graph()
    assert dict(ended.nodes(data="has")) == dict(live.nodes(data="has"))
    with start(state_dir=moved, resume=True) as client:
        assert networkx.utils.graphs_equal(client.graph(), ended)


async def test_the_graph_of_one_instance_is_the_machine_of_another(tmp_path):
    options = {"cores": 3, "resources": {"licence": 2}, "io": "1GB/s"}
    async with await AsyncClient.start(state_dir=tmp_path / "1", **options) as client:
        first = await client.graph()
    async with await AsyncClient.start(state_dir=tmp_path / "2", machine=first, cores=3) as client:
        assert networkx.utils.graphs_equal(await client.graph(), first)
    assert first.edges["instance", "filesystem"]["bandwidth"] == 10**9


def test_a_bad_graph_starts_nothing(machine, tmp_path):
    machine.add_node("tape", type="filesystem")
    with pytest.raises(RefusedError, match="machine: no node can reach the file system tape"):
        start(machine=machine, state_dir=tmp_path / "state")
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("is_described", [False, True])
def test_no_broker_imports_networkx(machine, tmp_path, monkeypatch, is_described):
    (tmp_path / "networkx.py").write_text("raise SystemExit('networkx was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert subprocess.run([sys.executable, "-c", "import networkx"], capture_output=True).returncode
    size = {"machine": machine} if is_described else {"nodes": 2}
    with start(emulate=True, state_dir=tmp_path / "state", **size) as client:
        assert client.submit(["true"], nodes=2).wait().state == "completed"
        assert len(client.graph()) == 2 + is_described
