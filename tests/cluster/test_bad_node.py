"""Telling a node that ruins jobs from jobs that fail anywhere."""

import pytest

from nestor.api import connect
from support.waiting import wait_until


@pytest.fixture
def client(nestor, monkeypatch):
    monkeypatch.chdir(nestor.cwd)
    client = connect(nestor.start("--emulate", "--nodes", 3, "--cores", 2))
    yield client
    client.close()


def failing_on(node, otherwise):
    return ["sh", "-c", f"[ $NESTOR_NODE != {node} ] || exit 1; {otherwise}"]


def test_a_bad_node_is_drained_and_only_the_jobs_that_fail_anywhere_fail(client):
    job = client.submit(failing_on("node1", "sleep 0.1; [ $(({index} % 10)) != 7 ]"), array="1-100")
    counts = job.wait().counts
    assert (counts["completed"], counts["failed"]) == (90, 10)
    assert list(client.info()["drained"]) == ["node1"]


def test_a_few_long_jobs_are_saved_and_the_node_is_drained_before_they_end(client, gate):
    jobs = client.submit_many([failing_on("node0", gate.script)] * 7, cores_per_task=2)
    wait_until(lambda: "requeued" in [event.kind for event in client.events()])
    next(job for job in jobs if job.status().state == "running").cancel()
    assert list(wait_until(lambda: client.info()["drained"])) == ["node0"]
    gate.open()
    assert sorted(job.wait().state for job in jobs) == ["cancelled"] + ["completed"] * 6


def test_jobs_that_fail_everywhere_or_by_chance_drain_no_node(client):
    assert client.submit(["false"], array=200).wait().counts["failed"] == 200
    client.submit(["sh", "-c", "[ $NESTOR_ATTEMPT -gt 1 ]"], array=60, retries=1).wait()
    every_third_run = "echo >>runs; [ $(($(wc -l <runs) % 3)) != 0 ]"
    client.submit(["sh", "-c", every_third_run], array=300).wait()
    assert not client.info()["drained"]
