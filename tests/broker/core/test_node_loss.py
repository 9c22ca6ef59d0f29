"""Nodes that die, leave and come back."""

import pytest

from support.simulation.asking import event_kinds, total


@pytest.fixture
def cluster(simulated):
    return simulated(nodes=3, cores=1)


def test_the_job_of_a_dead_node_runs_again_once_its_lease_has_surely_run_out(simulated):
    cluster = simulated(nodes=3, cores=1, lease_seconds=600)
    client = cluster.client
    client.drain("n0")
    job = client.submit(["sleep", 3600])
    victim = cluster.running(job).node
    cluster.broker(victim).crash()
    cluster.run(600)
    assert (len(cluster.tasks()), list(client.info()["lost_nodes"])) == (1, [])
    cluster.run(151)
    assert (len(cluster.tasks()), list(client.info()["lost_nodes"])) == (2, [victim])
    status = job.wait()
    assert (status.state, status.attempts) == ("completed", 2)


def test_a_job_on_several_nodes_starts_over_when_one_is_lost(cluster, client):
    job = client.submit(["sleep", 60], nodes=2)
    cluster.running(job)
    first_tasks = cluster.tasks()
    cluster.broker(victim := max(task.node for task in first_tasks)).crash()
    status = job.wait()
    assert status.state == "completed" and victim not in status.nodes
    _, _, *later = cluster.tasks()
    assert len(later) == 2
    assert max(task.ended_at for task in first_tasks) <= min(task.started_at for task in later)


def test_one_failing_part_ends_the_job_on_every_node(cluster, client):
    job = client.submit(["forever"], nodes=3)
    cluster.running(job)
    cluster.tasks()[-1].exit(3)
    assert (job.wait().exit_code, cluster.running_tasks()) == (3, [])


def test_a_child_shrinks_when_a_node_of_its_grant_is_lost(cluster, client):
    job = client.batch(["sleep", 30], nodes=3)
    child = job.child()
    child.submit(["sleep", 60], array=3)
    cluster.run(1)
    cluster.broker("n2").crash()
    cluster.run(10)
    assert (list(client.info()["lost_nodes"]), total(child)) == (["n2"], 2)
    status = job.wait()
    assert (status.state, status.attempts, len(cluster.tasks())) == ("completed", 1, 4)


def test_a_node_that_is_told_to_leave_hands_its_work_back_at_once(simulated):
    cluster = simulated(nodes=3, cores=1, lease_seconds=600)
    client = cluster.client
    job = client.submit(["sleep", 60], array=3)
    cluster.run(1)
    cluster.broker("n1").terminate()
    status = job.wait()
    assert (status.state, len(cluster.tasks())) == ("completed", 4)
    assert status.ended_at - status.started_at < 121
    assert (client.info()["nodes"], client.info()["lost_nodes"]) == (["n0", "n2"], [])
    assert "node-left" in event_kinds(client)


def test_a_job_that_takes_five_nodes_with_it_fails(cluster, client):
    client.drain("n0,n2")
    job = client.submit(["forever"])
    for _ in range(5):
        cluster.broker(cluster.running(job).node).crash()
        cluster.run(10)
        cluster.join("n1")
    status = job.wait()
    assert (status.state, status.attempts) == ("failed", 5)
    assert status.reason.startswith("lost 5 times")


def test_a_job_that_is_bound_to_a_client_does_not_start_over(cluster, client):
    client.drain("n0")
    job = client.run(["sleep", 60])
    cluster.broker(cluster.running(job).node).crash()
    assert (job.wait().state, len(cluster.tasks())) == ("cancelled", 1)
