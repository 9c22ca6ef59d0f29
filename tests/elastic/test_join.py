"""Lending nodes to a running root."""

from support.waiting import wait_until


def test_a_machine_joins_works_and_leaves_on_sigterm(emulate, nestor, gate):
    root = emulate(1, "--listen")
    array = root.submit(gate.command, array=2)
    guest = nestor.spawn("join", root.uri, "--name", "guest", "--cores", 1)
    wait_until(lambda: array.status().counts["running"] == 2)
    assert "already has guest" in nestor.refusal("join", root.uri, "--name", "guest")
    guest.terminate()
    assert guest.wait() == 0
    gate.open()
    assert array.wait().state == "completed"
    assert (root.info()["nodes"], root.info()["lost_nodes"]) == (["node0"], [])


def test_a_node_leaves_when_it_has_been_idle(emulate, nestor):
    root = emulate(1, "--listen", "--lease", "4s")
    wide = root.submit(["true"], nodes=2)
    nestor("join", root.uri, "--name", "guest", "--idle", "1s")
    assert wide.wait().nodes == ["node0", "guest"]
    assert "node-left" in [event.kind for event in root.events()]


def test_only_a_live_root_that_listens_can_be_joined(client, nestor):
    child = client.batch(keep_alive=True).child()
    assert "--listen" in nestor.refusal("join", client.uri, "--name", "guest")
    assert "join the root" in nestor.refusal("join", child.uri, "--name", "guest")
    assert "no instance" in nestor.refusal("join", "nowhere")
    client.stop()
    assert "has ended" in nestor.refusal("join", client.uri)
