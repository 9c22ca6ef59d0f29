"""Telling a node that ruins jobs from jobs that fail anywhere."""

import pytest

from nestor.api import connect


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
