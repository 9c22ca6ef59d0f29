"""Children that change size by themselves, and the parent's reclaim."""

import pytest

from nestor.api import RefusedError
from support.simulation.asking import event_kinds, free, total


def test_it_grows_with_its_queue_gives_way_to_its_parent_and_shrinks_when_idle(simulated):
    cluster = simulated(nodes=4, cores=1)
    root = cluster.client
    job = root.batch(keep_alive=True, nodes=1, elastic="1:3")
    child = job.child()
    with pytest.raises(RefusedError, match="never run here"):
        child.submit(["true"], nodes=4)
    array = child.submit(["sleep", 600], array=6)
    cluster.run(5)
    assert (array.status().counts["running"], free(root)) == (3, 1)

    status = root.submit(["true"], nodes=3).wait()
    assert (status.state, status.started_at - status.submitted_at < 5) == ("completed", True)
    assert "recalled" in event_kinds(root, job)
    cluster.run(10)
    assert array.status().counts["running"] == 3
    assert array.wait().state == "completed"
    cluster.run(3)
    assert (free(root), total(child), job.status().attempts) == (3, 1, 1)


def test_it_grows_for_one_wide_job_and_ends_if_that_can_never_be(cluster, client):
    fits = client.batch(["sleep", 1], elastic="1:9")
    fits.child().submit(["true"], tasks=3)
    assert fits.wait().state == "completed"
    too_wide = client.batch(["sleep", 1], elastic="1:9")
    too_wide.child().submit(["true"], tasks=6)
    instance = cluster.instance(too_wide)
    assert too_wide.wait().state == "failed"
    assert "cannot run here" in instance.last_word.message


def test_an_elastic_grandchild_draws_on_an_elastic_child(cluster, client):
    middle = client.batch(keep_alive=True, elastic="1:4").child()
    leaf = middle.batch(["sleep", 1], elastic="1:3")
    leaf.child().submit(["true"], tasks=3)
    assert leaf.wait().state == "completed"
    cluster.run(3)
    assert total(middle) == 1


def test_a_child_that_ignores_a_reclaim_is_ended_and_resumes(simulated):
    cluster = simulated(cores=2, lease_seconds=20, grace_seconds=5)
    root = cluster.client
    job = root.batch(keep_alive=True, elastic="1:2")
    array = job.child().submit(["sleep", 600], array=2)
    cluster.run(5)
    assert array.status().counts["running"] == 2
    cluster.hang_leader(cluster.instance(job))
    status = root.submit(["true"]).wait()
    patience, time_to_stop = 3 * 5 + 2 + 20, 2 * 5 + 2
    assert status.started_at - status.submitted_at == pytest.approx(patience + time_to_stop, abs=1)
    assert "it did not give resources back in time" in [e.detail for e in root.events(job)]
    assert root.job(f"{job}/{array}").wait().state == "completed"
    assert job.status().attempts == 2
