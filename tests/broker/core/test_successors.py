"""Cores that wait for a commit, so that a successor gets them."""

import pytest

from nestor.broker.core.events import NodeConnected, NodeGone
from nestor.protocol.orders import Inventory


@pytest.fixture
def cluster(simulated):
    """The first job has just ended on n1, and its core is kept."""
    cluster = simulated(nodes=2, cores=1)
    client = cluster.client
    client.drain("n0")
    first = client.submit(["forever"])
    client.submit(["forever"], dependency=first)
    client.submit(["forever"])
    cluster.running(first).exit()
    state = cluster.root.leader.state
    cluster.run_until(lambda: state.unsynced)
    assert not state.attempts and state.dispatcher.free()["core"] == 0
    return cluster


def test_the_successor_goes_before_a_later_job(cluster):
    cluster.run(60)
    assert [task.job for task in cluster.tasks()] == ["1", "2"]


@pytest.mark.parametrize("is_back_before_the_commit", [False, True])
def test_a_kept_core_is_not_lost_with_its_node(cluster, is_back_before_the_commit):
    leader = cluster.root.leader
    leader.post(NodeGone("n1", "was silent", expected=False))
    if not is_back_before_the_commit:
        cluster.run(1)
    leader.post(NodeConnected(cluster.world.machine.vertices["n1"], Inventory(())))
    cluster.run(60)
    assert [task.job for task in cluster.tasks()] == ["1", "2"]
