"""Jobs that wait for resources: who passes them, and what they are told."""

import pytest

from nestor.resources.graph import ResourceGraph
from support.scheduling import MB, flat, node, tree
from support.simulation.asking import final_states


@pytest.mark.parametrize(
    ("machine", "needs", "cause"),
    [
        (ResourceGraph([node("n0", license=1)]), {"resources": {"license": 1}}, "license"),
        (flat(gpus=1), {"gpus_per_task": 1}, "GPU"),
    ],
)
def test_cpu_jobs_pass_an_urgent_job_that_waits_for_something_else(
    simulated, machine, needs, cause
):
    cluster = simulated(machine)
    client = cluster.client
    cluster.running(client.submit(["sleep", 60], **needs))
    urgent = client.submit(["true"], priority=10, **needs)
    assert client.submit(["true"], tasks=2).wait().state == "completed"
    assert cause in urgent.status().reason
    assert cluster.finish().status == 0


@pytest.mark.parametrize(
    ("needs", "cause"), [({"resources": {"licence": 2}}, "licence"), ({"io": "600MB/s"}, "400MB")]
)
def test_a_job_that_waits_for_a_shared_limit_is_told_when_it_may_start(simulated, needs, cause):
    cluster = simulated(tree(leaves=1, nodes=1, licence=3, uplink=1000 * MB))
    client = cluster.client
    first, second = client.submit_many([["sleep", 3000]] * 2, time_limit="1h", **needs)
    started_at = cluster.running(first).started_at
    waiting = second.status()
    assert (waiting.state, cause in waiting.reason) == ("pending", True)
    assert waiting.expected_start == pytest.approx(started_at + 3600, abs=2)
    assert final_states(client, first, second) == ["completed"] * 2
    usage = client.resources()
    assert usage["free"] == usage["total"]


def test_an_array_counts_its_reasons(cluster, client):
    array = client.submit(["forever"], array=1_000_000)
    cluster.run(1)
    status = array.status()
    assert (status.counts["running"], sum(status.reasons.values())) == (4, 999_996)


def test_a_drained_node_finishes_its_jobs_and_starts_none(cluster, client):
    running = client.submit(["sleep", 60])
    cluster.running(running)
    client.drain("n0", "bad fan")
    waiting = client.submit(["true"])
    assert running.wait().state == "completed"
    assert "drained" in waiting.status().reason
    assert client.info()["drained"] == {"n0": "bad fan"}
    client.undrain(["n0"])
    assert waiting.wait().state == "completed"
