"""The job tree, seen through the API."""

import sys

import pytest

from nestor.api import NoInstanceError, RefusedError, connect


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


def test_a_program_in_a_child_finds_the_child(client):
    program = "import nestor.api; nestor.api.connect().submit(['echo', 'inside'])"
    job = client.batch([sys.executable, "-c", program])
    assert job.wait().state == "completed"
    assert client.job(f"{job}/1").stdout() == b"inside\n"


def test_a_job_that_waits_for_all_leaves_itself_out(client):
    program = "import nestor.api; c = nestor.api.connect(); c.submit(['true']); c.wait_all()"
    assert client.submit([sys.executable, "-c", program]).wait().state == "completed"


def test_alloc_lasts_until_its_command_ends(client):
    job = client.alloc(tasks=2)
    child = job.child()
    inner = child.submit(["true"])
    child.end_command(7)
    assert job.wait().exit_code == 7
    assert inner.status().state == "completed"


def test_as_completed_spans_instances(client):
    outer = client.batch(keep_alive=True)
    ids = [f"{outer}/{outer.child().submit(['true'], hold=True)}", client.submit(["true"]).id]
    ended = client.as_completed(ids)
    assert next(ended).id == ids[1]
    assert client.release(ids[0]) == [ids[0]]
    assert [status.id for status in ended] == [ids[0]]


def test_a_child_that_never_started(client):
    job = client.batch(["true"], hold=True)
    job.cancel()
    with pytest.raises(NoInstanceError, match="never started"):
        job.child()


@pytest.mark.parametrize("levels", ["2", "2x2"])
def test_an_array_that_fans_out_reads_like_any_other(client, levels):
    job = client.submit(["sh", "-c", "echo {index}; test {index} != 7"], array=40, fan_out=levels)
    expected = b"".join(b"%d\n" % index for index in range(1, 41))
    assert b"".join(output.data for output in client.logs(job, follow=True)) == expected
    client.wait_all()
    assert job.stdout() == expected
    assert [status.id for status in client.status(all=True)] == [job.id]
    (failed,) = client.status(job, state="failed", expand=True)
    assert (failed.id, failed.exit_code, failed.attempts) == (f"{job}_7", 1, 1)
    assert failed.nodes == client.info()["nodes"]
    assert sum(client.counts()["elements"].values()) == 40
    assert client.counts()["children"] == []
    assert client.tree()["children"]
