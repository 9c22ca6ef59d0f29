"""`grow` and `shrink`: a child asks, and its parent decides."""

import pytest

from nestor.api import DeniedError, RefusedError
from support.scheduling import MB, flat, tree
from support.simulation.asking import event_kinds, free, total

STRICT = """
from nestor.scheduler_plugins import Deny
from nestor.scheduler_plugins.schedulers.easy import Easy

class Strict(Easy):
    def consent(self, request, view):
        return Deny("not today")
"""


def test_a_child_gains_and_returns_nodes(simulated):
    cluster = simulated(nodes=3, cores=1)
    root = cluster.client
    job = root.batch(keep_alive=True, nodes=1)
    child = job.child()
    child.grow(nodes=2)
    assert len(child.submit(["true"], nodes=3).wait().nodes) == 3
    with pytest.raises(DeniedError, match="more"):
        root.grow(job, nodes=1)

    array = child.submit(["sleep", 60], array=3)
    cluster.run(1)
    child.shrink(nodes=1, force=True)
    assert (total(child), free(root)) == (2, 1)
    assert event_kinds(child, array).count("requeued") == 1

    draining = cluster.meanwhile(lambda client: client.shrink(job.id, nodes=1))
    cluster.run(30)
    assert (total(child), free(root), draining.is_done) == (1, 1, False)
    draining.result()
    assert (free(root), array.wait().state) == (2, "completed")
    assert event_kinds(child, array).count("requeued") == 1

    child.grow(nodes=2)  # the same nodes again
    assert child.submit(["true"], nodes=3).wait().state == "completed"
    story = [kind for kind in event_kinds(root, job) if kind not in ("submitted", "started")]
    assert story == ["grown", "grow-denied", "shrunk", "shrunk", "grown"]


def test_pools_bandwidth_and_time_are_bounded_and_travel_up_two_levels(simulated):
    machine = tree(leaves=1, nodes=1, licence=3, uplink=100 * MB)
    root = simulated(machine, time_limit=3 * 3600).client
    middle = root.batch(keep_alive=True, time_limit="1h", resources={"licence": 1}).child()
    leaf = middle.batch(keep_alive=True, time_limit="30m").child()
    needs = {"tasks": 2, "resources": {"licence": 2}, "io": "60MB/s"}
    with pytest.raises(RefusedError, match=r"never run here.*a child has only"):
        leaf.submit(["true"], **needs)

    leaf.grow(resources={"licence": 2})
    assert (total(middle, "licence"), free(root, "licence")) == (2, 1)  # only what it lacked
    leaf.grow(tasks=1, io="60MB/s")
    long = leaf.submit(["true"], time_limit="80m", **needs)
    assert "end" in long.status().reason
    leaf.grow(time_limit="1h")
    assert long.wait().state == "completed"
    assert leaf.info()["end_time"] <= middle.info()["end_time"] <= root.info()["end_time"]
    for too_much in ({"time_limit": "2h"}, {"resources": {"licence": 2}}, {"io": "50MB/s"}):
        with pytest.raises(DeniedError):
            leaf.grow(**too_much)

    end = leaf.info()["end_time"]
    leaf.shrink(time_limit="10m", **needs | {"tasks": 1})
    assert leaf.info()["end_time"] == pytest.approx(end - 600, abs=0.01)
    assert [free(middle, pool) for pool in ("core", "licence", "io")] == [1, 2, 60 * MB]


def test_a_child_runs_for_as_long_as_it_has_grown_to(cluster, client):
    job = client.batch(keep_alive=True, time_limit="1h")
    child = job.child()
    child.grow(time_limit="2h")
    assert child.submit(["sleep", 2.5 * 3600]).wait().state == "completed"
    status = job.wait()
    assert 3 * 3600 - 60 < status.ended_at - status.started_at <= 3 * 3600


def test_gpus_come_and_go(simulated):
    root = simulated(flat(cores=2, gpus=2)).client
    child = root.batch(keep_alive=True).child()
    child.grow(gpus_per_task=2)
    child.shrink(gpus_per_task=1)
    assert (total(child), total(child, "gpu"), free(root, "gpu")) == (1, 1, 1)
    assert child.submit(["true"], gpus_per_task=1).wait().state == "completed"


def test_the_scheduler_queues_or_denies(client, tmp_path):
    job = client.batch(keep_alive=True, time_limit="10m")
    child = job.child()
    child.grow(tasks=1, timeout=0)
    blocker = client.submit(["sleep", 200], tasks=2, time_limit="5m")
    with pytest.raises(DeniedError, match="not granted in time"):
        child.grow(tasks=1, timeout=60)
    head = client.submit(["true"], tasks=4, time_limit="1m")
    with pytest.raises(DeniedError, match=f"would delay job {head}"):
        child.grow(time_limit="1h")
    head.cancel()

    client.grow(job, tasks=1)
    assert (blocker.status().state, total(child)) == ("completed", 3)

    (tmp_path / "strict.py").write_text(STRICT)
    client.plugins(scheduler=f"{tmp_path}/strict.py:Strict")
    with pytest.raises(DeniedError, match=r"^not today$"):
        client.grow(job, tasks=1)
    assert list(child.events())[-1].detail == "not today"


def test_bad_requests_are_refused(cluster, client):
    job = client.batch(keep_alive=True)
    job.child()
    array = client.submit(["forever"], array="1")
    cluster.running(array)
    for call, cause in [
        (lambda: client.grow(tasks=1), "no parent"),
        (lambda: client.grow(job), "say what"),
        (lambda: client.grow(job, tasks=-1), "at least"),
        (lambda: client.shrink(job, tasks=1), "to spare"),
        (lambda: client.shrink(job, time_limit="1"), "time"),
        (lambda: client.grow(f"{array}_1", tasks=1), "keep their size"),
        (lambda: client.batch(["true"], elastic="3:2"), "MIN:MAX"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            call()


def test_nothing_is_freed_until_a_job_acknowledges(cluster, client):
    job = client.submit(["forever"], cores_per_task=3)
    cluster.running(job)
    tenancy = client.tenancy(job)
    before = tenancy.read()
    with pytest.raises(TimeoutError):
        tenancy.changed(before, timeout=0)
    shrinking = cluster.meanwhile(lambda client: client.shrink(job.id, tasks=2))
    after = tenancy.changed(before)
    tenancy.acknowledge(before)
    cluster.run(60)
    assert (after.total["core"], free(client), shrinking.is_done) == (1, 1, False)
    tenancy.acknowledge(after)
    shrinking.result()
    assert free(client) == 3
