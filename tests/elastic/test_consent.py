"""`grow` and `shrink`, with real brokers."""

import os
import signal
import sys

import pytest

from nestor.api import DeniedError, RefusedError
from support.cluster import EXAMPLES
from support.waiting import wait_until

STRICT = """
from nestor.scheduler_plugins import Deny
from nestor.scheduler_plugins.schedulers.easy import Easy

class Strict(Easy):
    def consent(self, request, view):
        return Deny("not today")
"""


def total(client, pool="core"):
    return client.resources()["total"].get(pool, 0)


def free(client, pool="core"):
    return client.resources()["free"][pool]


def kinds(client, job=None):
    return [event.kind for event in client.events(job)]


def test_a_child_gains_and_returns_nodes(emulate, nestor, gate):
    root = emulate(3)
    job = root.batch(keep_alive=True, nodes=1)
    child = job.child()
    nestor("--in", job, "grow", "-N2")
    assert len(child.submit(["true"], nodes=3).wait().nodes) == 3
    assert "more" in nestor("grow", job, "-N1", status=1).stderr

    array = child.submit(gate.command, array=3)
    wait_until(lambda: array.status().counts["running"] == 3)
    nestor("--in", job, "shrink", "-N1", "--force")
    assert (total(child), free(root)) == (2, 1)
    assert kinds(child, array).count("requeued") == 1

    draining = nestor.spawn("--in", job, "shrink", "-N1")
    wait_until(lambda: total(child) == 1)
    assert (free(root), draining.poll()) == (1, None)
    gate.open()
    assert draining.wait() == 0
    assert (free(root), array.wait().state) == (2, "completed")
    assert kinds(child, array).count("requeued") == 1

    child.grow(nodes=2)  # the same nodes again
    assert child.submit(["true"], nodes=3).wait().state == "completed"
    story = [kind for kind in kinds(root, job) if kind not in ("submitted", "started")]
    assert story == ["grown", "grow-denied", "shrunk", "shrunk", "grown"]


def test_pools_bandwidth_and_time_are_bounded_and_travel_up_two_levels(emulate):
    root = emulate(1, "--resource", "licence=3", "--io", "100MB/s", "-t", "3h", cores=4)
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
    assert [free(middle, pool) for pool in ("core", "licence", "io")] == [1, 2, 60_000_000]


def test_gpus_come_and_go(emulate, tmp_path):
    (tmp_path / "machine.toml").write_text(
        '[[vertex]]\nnames = "n0"\ntype = "node"\nhas = { core = 2, gpu = 2 }\n'
    )
    root = emulate(1, "--machine", "machine.toml")
    child = root.batch(keep_alive=True).child()
    child.grow(gpus_per_task=2)
    child.shrink(gpus_per_task=1)
    assert (total(child), total(child, "gpu"), free(root, "gpu")) == (1, 1, 1)
    assert child.submit(["true"], gpus_per_task=1).wait().state == "completed"


def test_the_scheduler_queues_or_denies(client, nestor, gate, tmp_path):
    job = client.batch(keep_alive=True, time_limit="10m")
    child = job.child()
    child.grow(tasks=1, timeout=0)
    client.submit(gate.command, tasks=2, time_limit="5m")
    with pytest.raises(DeniedError, match="not granted in time"):
        child.grow(tasks=1, timeout=0.1)
    head = client.submit(["true"], tasks=4, time_limit="1m")
    with pytest.raises(DeniedError, match=f"would delay job {head}"):
        child.grow(time_limit="1h")
    head.cancel()

    waiting = nestor.spawn("grow", job, "-n1")
    gate.open()
    assert (waiting.wait(), total(child)) == (0, 3)

    (tmp_path / "strict.py").write_text(STRICT)
    client.plugins(scheduler="strict.py:Strict")
    assert nestor("grow", job, "-n1", status=1).stderr == "nestor: denied: not today\n"
    assert list(child.events())[-1].detail == "not today"


def test_bad_requests_are_refused(client, nestor, gate):
    job = client.batch(keep_alive=True)
    job.child()
    array = client.submit(gate.command, array="1")
    for words, cause in [
        (["grow", "-n1"], "no parent"),
        (["grow", job], "say what"),
        (["grow", job, "-n-1"], "at least"),
        (["shrink", job, "-n1"], "to spare"),
        (["shrink", job, "-t1"], "time"),
        (["grow", f"{array}_1", "-n1"], "keep their size"),
        (["batch", "--elastic", "3:2", "true"], "MIN:MAX"),
    ]:
        assert cause in nestor.refusal(*words)


def test_a_grant_outlasts_the_leaders_on_both_sides(emulate, gate):
    root = emulate(3)
    root.drain("node0")  # what runs beside the root's leader ends with it
    job = root.batch(keep_alive=True, nodes=1)
    child = job.child()
    child.grow(nodes=1)
    for victim in (root, child):
        before = victim.info()
        os.kill(before["pid"], signal.SIGKILL)
        wait_until(lambda: victim.info()["epoch"] > before["epoch"])  # noqa: B023
        assert child.submit(["true"], nodes=2).wait().state == "completed"
        assert (job.status().attempts, free(root)) == (1, 0)
    child.shrink(nodes=1)
    assert (total(child), free(root)) == (1, 1)


def test_a_malleable_job_follows_its_cores(client):
    job = client.submit([sys.executable, EXAMPLES / "malleable.py"])
    wait_until(job.stdout)
    client.grow(job, tasks=3)
    wait_until(lambda: b"4" in job.stdout())
    client.shrink(job, tasks=2)
    assert job.stdout().split()[1::2] == [b"1", b"4", b"2"]
    assert free(client) == 2


def test_nothing_is_freed_until_a_job_acknowledges(client, nestor, gate):
    job = client.submit(gate.command, cores_per_task=3)
    nestor.await_state(job, "running")
    tenancy = client.tenancy(job)
    before = tenancy.read()
    with pytest.raises(TimeoutError):
        tenancy.changed(before, timeout=0)
    shrinking = nestor.spawn("shrink", job, "-n2")
    after = tenancy.changed(before)
    tenancy.acknowledge(before)
    assert (after.total["core"], free(client)) == (1, 1)
    tenancy.acknowledge(after)
    assert (shrinking.wait(), free(client)) == (0, 3)
