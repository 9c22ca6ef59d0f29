"""The job tree, seen through the API."""

import sys

import pytest

from nestor.api import RefusedError, connect


def test_paths_reach_down_the_tree(client):
    outer = client.batch(keep_alive=True, tasks=2, scheduler="fcfs")
    child = outer.child()
    inner = child.batch(keep_alive=True)
    job = inner.child().submit(["echo", "deep"])
    path = f"{outer}/{inner}/{job}"
    assert [(status.id, status.state) for status in client.wait(path)] == [(path, "completed")]
    assert client.job(path).stdout() == b"deep\n"
    assert {event.job for event in client.events(path)} == {path}
    assert child.parent().info()["uri"] == client.uri
    with connect(client.uri, path=f"{outer}/{inner}/..") as again:
        assert again.info()["scheduler"] == "fcfs"
    with pytest.raises(RefusedError, match="another instance"):
        client.submit(["true"], dependency=job)

    (branch,) = client.tree()["children"]
    assert (branch["path"], branch["resources"]["core"]) == (outer.id, 2)
    assert branch["children"][0]["counts"]["jobs"]["completed"] == 1

    outer.cancel()
    assert outer.wait().state == "cancelled"
    assert client.job(path).stdout() == b"deep\n"
    assert client.tree()["children"][0]["children"][0]["info"]["state"] == "ended"


def test_a_program_in_a_child_finds_the_child(shared):
    program = "import nestor.api; nestor.api.connect().submit(['echo', 'inside'])"
    job = shared.batch([sys.executable, "-c", program])
    assert job.wait().state == "completed"
    assert shared.job(f"{job}/1").stdout() == b"inside\n"


def test_a_job_that_waits_for_all_leaves_itself_out(shared):
    program = "import nestor.api; c = nestor.api.connect(); c.submit(['true']); c.wait_all()"
    assert shared.submit([sys.executable, "-c", program]).wait().state == "completed"
