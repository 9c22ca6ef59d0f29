"""`grow` and `shrink`, with real brokers. tests/broker/core has what the parent decides."""

import sys

from support.cluster import EXAMPLES
from support.simulation.asking import event_kinds, free, total
from support.waiting import wait_until


def test_a_child_gains_and_returns_nodes(emulate, nestor, gate):
    root = emulate(2)
    job = root.batch(keep_alive=True, nodes=1)
    child = job.child()
    nestor("--in", job, "grow", "-N1")
    denial = nestor("grow", job, "-N1", status=1).stderr
    assert denial == f"nestor: denied: {list(child.events())[-1].detail}\n" and "more" in denial
    assert "at least" in nestor.refusal("grow", job, "-n-1")
    assert "MIN:MAX" in nestor.refusal("batch", "--elastic", "3:2", "true")

    array = child.submit(gate.command, array=2)
    wait_until(lambda: array.status().counts["running"] == 2)
    nestor("shrink", job, "-N1", "--force")
    assert (total(child), free(root)) == (1, 1)
    assert event_kinds(child, array).count("requeued") == 1
    gate.open()

    child.grow(nodes=1)  # the same node again
    assert child.submit(["true"], nodes=2).wait().state == "completed"


def test_a_malleable_job_follows_its_cores(client):
    job = client.submit([sys.executable, EXAMPLES / "malleable.py"])
    wait_until(job.stdout)
    client.grow(job, tasks=3)
    wait_until(lambda: b"4" in job.stdout())
    client.shrink(job, tasks=2)
    assert job.stdout().split()[1::2] == [b"1", b"4", b"2"]
    assert free(client) == 2
