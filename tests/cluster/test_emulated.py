"""Instances of several real brokers on this host."""

import re

import pytest

from support.data import REPOSITORY
from support.nodes import Witness, follower

NODES = [f"node{number}" for number in range(5)]


@pytest.fixture
def client(share):
    """Five nodes of two cores in a tree of depth two."""
    return share("--emulate", "--nodes", 5, "--cores", 2, "--fan-out", 2)


def test_an_array_fills_every_node_and_its_output_comes_back(client, gate):
    assert sorted(client.resources()["nodes"]) == NODES
    witness = Witness(gate)
    client.submit(witness.command, array=10)
    assert sorted(node for node, _ in witness.await_starts(10)) == sorted(NODES * 2)
    gate.open()
    job = client.submit(["echo", "{index}"], array="1-300")
    assert job.wait().state == "completed"
    assert job.stdout().split() == [b"%d" % index for index in range(1, 301)]


def test_a_job_on_several_nodes_has_ranks_a_host_file_and_labelled_output(client, nestor):
    script = (
        'echo $NESTOR_RANK/$NESTOR_SIZE $NESTOR_LOCAL_RANK $NESTOR_NODE $(cat "$NESTOR_HOSTFILE")'
    )
    lines = nestor("run", "-N3", "-n6", "--label", "sh", "-c", script).stdout.splitlines()
    assert len(lines) == 6
    for rank, line in enumerate(sorted(lines)):
        label, place, local_rank, node, *hosts = line.split()
        assert (label, place, local_rank) == (f"{rank}:", f"{rank}/6", str(rank % 2))
        assert hosts[rank] == node and len(set(hosts)) == 3


def test_one_failing_rank_ends_the_job_on_every_node(client, gate):
    script = f"if [ $NESTOR_RANK = 4 ]; then echo last words; exit 3; fi; {gate.script}"
    job = client.submit(["sh", "-c", script], nodes=5)
    assert (job.wait().exit_code, job.stdout()) == (3, b"last words\n")


def test_tasks_reach_the_leader_through_their_own_broker(client):
    job = client.submit(["sh", "-c", 'echo "$NESTOR_URI"; nestor submit true'], nodes=5)
    assert job.wait().state == "completed"
    words = job.stdout().split()
    assert len({word for word in words if b"socket=" in word}) == 5
    submitted = [word.decode() for word in words if word.isdigit()]
    assert [status.state for status in client.wait(*submitted)] == ["completed"] * 5


def test_input_and_output_larger_than_a_batch_cross_the_tree(client, nestor):
    client.drain(NODES[:-1])
    data = bytes(range(256)) * 20_000
    assert nestor("run", "cat", input=data, text=False).stdout == data


def test_a_child_spans_nodes_and_stays_within_its_grant(client):
    inner = "nestor run -N3 -n3 sh -c 'echo $NESTOR_NODE' && ! nestor submit -N4 true"
    job = client.batch(["sh", "-c", inner], nodes=3)
    status = job.wait()
    assert status.state == "completed", job.stderr()
    assert sorted(job.stdout().decode().split()) == sorted(status.nodes)


def test_a_machine_file_names_the_emulated_nodes(nestor):
    machine = REPOSITORY / "examples" / "machines" / "two-switches.toml"
    nestor.start("--emulate", "--machine", machine, "--nodes", 2)
    described = re.search(r"core = (\d+)", machine.read_text())
    resources = nestor.json("resources")
    assert (len(resources["nodes"]), resources["total"]["core"]) == (2, 2 * int(described[1]))


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (["--nodes", 2], "--emulate"),
        (["--emulate"], "--nodes"),
        (["--emulate", "--nodes", 100_000], "--nodes"),
        (["--emulate", "--nodes", 2, "--interface", "no-such0"], "--interface"),
    ],
)
def test_impossible_layouts_are_refused(nestor, options, cure):
    assert cure in nestor.refusal("start", *options, "--", "true")


def test_a_follower_imports_nothing_heavy(nestor):
    nestor.start("--emulate", "--nodes", 2, "--cores", 1)
    libraries = {mapping.path for mapping in follower("node1").memory_maps()}
    assert any("zmq" in path for path in libraries)
    assert not [path for path in libraries if re.search("pydantic|sqlite|yaml", path)]
