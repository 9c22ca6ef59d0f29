"""Brokers that die, pause, leave and come back."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from nestor.api import connect
from nestor.storage.state_dir import parse_uri
from support.leaks import is_alive
from support.nodes import Witness, follower
from support.waiting import PATIENCE_SECONDS, wait_until


@pytest.fixture
def start(nestor, monkeypatch):
    """Starts nodes of one core each. With a long lease, nothing may wait for it to run out."""
    monkeypatch.chdir(nestor.cwd)
    clients = []

    def start(nodes, lease="10m", fan_out=32):
        options = ["--nodes", nodes, "--lease", lease, "--fan-out", fan_out]
        clients.append(connect(nestor.start("--emulate", "--cores", 1, *options)))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def first_in_chain(client):
    """With a fan-out of 1, the node through which all others reach the leader."""
    port = urlsplit(parse_uri(client.uri)[0].read_endpoint().address).port
    (node,) = (
        node
        for node in client.info()["nodes"][1:]
        if any(link.raddr and link.raddr.port == port for link in follower(node).net_connections())
    )
    return node


def test_the_jobs_of_a_killed_broker_run_again_and_those_below_it_carry_on(start, gate):
    client, witness = start(4, lease="3s", fan_out=1), Witness(gate)
    job = client.submit(witness.command, array=4)
    tasks = dict(witness.await_starts(4))
    follower(victim := first_in_chain(client)).kill()
    wait_until(lambda: client.info()["lost_nodes"])
    assert list(client.info()["lost_nodes"]) == [victim]
    assert {node for node, pid in tasks.items() if not is_alive(pid)} == {victim}
    gate.open()
    assert job.wait().state == "completed"
    assert len(witness.starts()) == 5


def test_a_paused_broker_loses_its_task_before_it_reruns_and_then_takes_new_work(start, gate):
    client, witness = start(3, lease="2s"), Witness(gate)
    jobs = [client.submit(witness.command) for _ in range(3)]
    tasks = dict(witness.await_starts(3))
    by_node = {wait_until(lambda job=job: job.status().nodes)[0]: job for job in jobs}
    by_node["node0"].cancel()
    broker = follower("node1")
    broker.suspend()
    try:
        assert witness.await_starts(4)[-1][0] == "node0"
        assert not is_alive(tasks["node1"])
    finally:
        broker.resume()
    assert client.submit(["sh", "-c", "echo $NESTOR_NODE"]).wait().nodes == ["node1"]
    wait_until(lambda: by_node["node1"].status().state != "pending")
    assert by_node["node1"].status().state == "running"  # the stale report did not count
    gate.open()
    status = by_node["node1"].wait()
    assert (status.state, status.nodes, status.attempts) == ("completed", ["node0"], 2)


def test_a_killed_follower_leaves_no_directory_of_its_own_or_of_a_childs(start):
    client = start(2, lease="3s")
    script = ["sh", "-c", "[ $NESTOR_NODE = node0 ] || echo $NESTOR_URI"]

    def directory_on_node1(instance):
        (job := instance.submit(script, nodes=2)).wait()
        return Path(parse_uri(job.stdout().decode().strip())[1]).parent

    directories = [directory_on_node1(client)]
    with client.batch(nodes=2, keep_alive=True).child() as child:
        directories.append(directory_on_node1(child))
    assert len(set(filter(Path.exists, directories))) == 2
    follower("node1").kill()
    wait_until(lambda: not any(map(Path.exists, directories)))


def test_a_launcher_that_hangs_is_killed_when_the_lease_runs_out(start, gate):
    client, witness = start(2, lease="2s"), Witness(gate)
    client.submit(witness.command, array=2)
    task = dict(witness.await_starts(2))["node1"]
    (launcher,) = follower("node1").children()
    launcher.suspend()
    os.kill(leader := client.info()["pid"], signal.SIGSTOP)
    try:
        wait_until(lambda: not is_alive(task))
    finally:
        os.kill(leader, signal.SIGCONT)


def test_a_broker_that_is_told_to_leave_hands_its_work_back_at_once(start, gate):
    client, witness = start(3, fan_out=1), Witness(gate)
    job = client.submit(witness.command, array=3)
    witness.await_starts(3)
    broker = follower(leaver := first_in_chain(client))
    broker.send_signal(signal.SIGUSR1)
    broker.terminate()
    wait_until(lambda: not is_alive(broker.pid))
    gate.open()
    assert job.wait().state == "completed"
    assert len(witness.starts()) == 4
    assert leaver not in client.resources()["nodes"]
    assert "node-left" in [event.kind for event in client.events()]


def test_a_second_broker_of_a_node_waits_until_the_first_has_left(start):
    client = start(2, lease="3s")
    first = follower("node1")
    with subprocess.Popen(first.cmdline(), stderr=subprocess.PIPE, text=True) as second:
        try:
            assert "has a broker already" in second.stderr.readline()
            first.terminate()
            wait_until(lambda: "node-joined" in [event.kind for event in client.events()])
            assert client.submit(["true"], nodes=2).wait().state == "completed"
        finally:
            client.stop()
    assert second.returncode == 0


def test_followers_keep_their_tasks_and_clients_through_a_restart_of_the_leader(start, gate):
    client, witness = start(4, fan_out=1), Witness(gate)
    job = client.submit(witness.command, array=4)
    tasks = dict(witness.await_starts(4))
    before = client.info()
    os.kill(before["pid"], signal.SIGKILL)
    assert witness.await_starts(5)[-1][0] == "node0"  # the leader's own task went with it
    assert client.info()["epoch"] > before["epoch"]
    assert {node for node, pid in tasks.items() if not is_alive(pid)} == {"node0"}
    gate.open()
    assert job.wait().state == "completed"
    assert len(witness.starts()) == 5


def test_a_task_that_waits_through_a_follower_outlasts_the_leader(start, gate):
    client, witness = start(3), Witness(gate)
    placeholder = client.submit(witness.command)
    assert witness.await_starts(1)[0][0] == "node0"
    outer = client.submit(["nestor", "submit", "--wait", *witness.command])
    witness.await_starts(2)
    os.kill(client.info()["pid"], signal.SIGKILL)
    witness.await_starts(3)
    gate.open()
    assert (outer.wait().state, placeholder.wait().state) == ("completed", "completed")
    assert [node for node, _ in witness.starts()].count("node0") == 2 == len(witness.starts()) - 1


def test_a_node_is_given_back_even_if_the_order_to_leave_it_was_lost(start):
    client = start(3, lease="10s", fan_out=1)
    client.drain(relay := first_in_chain(client))
    with ThreadPoolExecutor() as threads, client.batch(nodes=2, keep_alive=True).child() as child:
        child.submit(["true"], nodes=2).wait()
        (broker := follower(relay)).suspend()
        shrinking = threads.submit(child.shrink, nodes=1)
        try:
            wait_until(lambda: "shrunk" in [event.kind for event in client.events()])
        finally:
            broker.kill()
        shrinking.result(PATIENCE_SECONDS)
