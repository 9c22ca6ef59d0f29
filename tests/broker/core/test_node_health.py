"""Telling a node that ruins jobs from jobs that fail anywhere."""

from itertools import count

import pytest

from support.simulation.asking import event_kinds, final_states


@pytest.fixture
def cluster(simulated):
    return simulated(nodes=3, cores=2)


def test_a_bad_node_is_drained_and_only_the_jobs_that_fail_anywhere_fail(cluster, client):
    @cluster.program
    def work(task):
        return (0.005, 1) if task.node == "n1" else (0.1, int(task.index % 10 == 7))

    counts = client.submit(["work"], array=100).wait().counts
    assert (counts["completed"], counts["failed"]) == (90, 10)
    assert list(client.info()["drained"]) == ["n1"]


def test_a_few_long_jobs_are_saved_and_the_node_is_drained_before_they_end(cluster, client):
    @cluster.program
    def work(task):
        return (0.005, 1) if task.node == "n0" else (3600, 0)

    jobs = client.submit_many([["work"]] * 7, cores_per_task=2)
    cluster.run(5)
    assert "requeued" in event_kinds(client)
    client.cancel(cluster.running_tasks()[0].id)
    cluster.run(5)
    assert list(client.info()["drained"]) == ["n0"]
    assert sorted(final_states(client, *jobs)) == ["cancelled"] + ["completed"] * 6


@pytest.mark.parametrize(
    ("fails", "retries", "failed"),
    [
        pytest.param(lambda task, run: True, 0, 60, id="always"),
        pytest.param(lambda task, run: task.attempt == 1, 1, 0, id="the first attempt"),
        pytest.param(lambda task, run: run % 3 == 0, 0, 20, id="every third run"),
    ],
)
def test_jobs_that_fail_everywhere_or_by_chance_drain_no_node(
    cluster, client, fails, retries, failed
):
    runs = count()

    @cluster.program
    def work(task):
        return 0.05, int(fails(task, next(runs)))

    assert client.submit(["work"], array=60, retries=retries).wait().counts["failed"] == failed
    assert not client.info()["drained"]
