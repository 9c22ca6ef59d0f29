"""What a new leader takes over from the one that died."""

from collections import Counter

import pytest

from support.simulation.asking import free, total


@pytest.fixture
def cluster(simulated):
    """Three nodes of one core each. The leader's own takes no job until it is undrained."""
    cluster = simulated(nodes=3, cores=1)
    cluster.client.drain("n0")
    return cluster


def test_only_the_task_on_the_leaders_node_starts_over(cluster, client):
    client.undrain("n0")
    job = client.submit(["sleep", 60], array=3)
    cluster.run(1)
    cluster.restart_leader()
    assert (job.wait().state, client.info()["epoch"]) == ("completed", 2)
    assert Counter(task.node for task in cluster.tasks()) == {"n0": 2, "n1": 1, "n2": 1}


def test_a_job_that_spanned_the_leaders_node_starts_over_only_once_its_rest_is_gone(
    cluster, client
):
    client.undrain("n0")
    job = client.submit(["sleep", 600], nodes=2)
    cluster.running(job)
    (rest,) = (task for task in cluster.tasks() if task.node != "n0")
    rest.terminate = lambda grace_seconds: None  # as if its launcher hung
    cluster.restart_leader()
    assert client.submit(["true"]).wait().state == "completed"
    cluster.run(60)
    assert len(cluster.tasks(job)) == 2
    rest.crash()
    assert (job.wait().state, len(cluster.tasks(job))) == ("completed", 4)


def test_a_bound_job_that_went_with_the_leaders_node_does_not_start_over(cluster, client):
    client.undrain("n0")
    jobs = [client.run(["sleep", 60]) for _ in range(3)]
    cluster.run(1)
    cluster.restart_leader()
    ends = Counter((job.state, job.reason) for job in client.wait(*jobs))
    assert ends == {("completed", None): 2, ("cancelled", "its leader ended"): 1}
    assert len(cluster.tasks()) == 3


def test_resume_cancels_what_was_bound(cluster, client):
    job = client.run(["true"], nodes=3).id  # pending, as a node is drained
    cluster.lose_allocation()
    client.close()
    cluster.resume()
    status = cluster.client.job(job).wait()
    assert (status.state, status.reason[:22]) == ("cancelled", "its client was cut off")


def test_a_fan_out_keeps_its_workers_and_their_loans(cluster, client):
    @cluster.program
    def work(task):
        return 0.1 if task.index <= 10 else 60, 0

    job = client.submit(["work"], array=30, fan_out=2)
    cluster.run(20)
    cluster.restart_leader()
    _, doomed = cluster.running_tasks()
    client.cancel(doomed.id)
    cluster.run(3)
    assert not doomed.is_running
    counts = job.wait().counts
    assert (counts["completed"], counts["cancelled"]) == (29, 1)
    assert sorted(task.index for task in cluster.tasks()) == list(range(1, 31))


def test_a_grant_outlasts_the_leaders_on_both_sides(cluster, client):
    job = client.batch(keep_alive=True, nodes=1)
    child = job.child()
    child.grow(nodes=1)
    for victim in (cluster.root, cluster.instance(job)):
        cluster.restart_leader(victim)
        assert child.submit(["true"], nodes=2).wait().state == "completed"
        assert (job.status().attempts, free(client)) == (1, 0)
    assert (client.info()["epoch"], child.info()["epoch"]) == (2, 2)
    child.shrink(nodes=1)
    assert (total(child), free(client)) == (1, 1)
