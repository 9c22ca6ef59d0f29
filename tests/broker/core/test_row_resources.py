"""An array whose rows ask for different resources."""

import pytest

from nestor.api import RefusedError


def rows(**columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def states(client, job):
    return [each.state for each in client.status(job, expand=True)]


def test_a_rows_time_limit_is_enforced_and_a_retry_overrides_it(client):
    job = client.submit(["sleep", 1800], items=rows(wall=["10m", "1h"]), time_limit="{wall}")
    job.wait()
    assert states(client, job) == ["timeout", "completed"]
    client.retry(job, time_limit="2h")
    assert (job.wait().state, client.status(f"{job}_1")[0].time_limit) == ("completed", 7200)


def test_a_row_that_can_never_run_is_refused_by_its_index(client):
    with pytest.raises(RefusedError, match="element 2 can never run here"):
        client.submit(["true"], items=rows(cores=[1, 64]), cores_per_task="{cores}")


def test_rows_obey_a_hold_a_cancel_and_the_most_running(cluster, client):
    job = client.submit(["sleep", 60], array="1-4%2", cores_per_task="{index}", hold=True)
    client.cancel(f"{job}_1")
    assert "held" in client.status(f"{job}_2")[0].reason
    client.release(job)
    cluster.running(job)
    reasons = [each.reason for each in client.status(job, expand=True)]
    assert ("core" in reasons[2], reasons[3]) == (True, "at most 2 may run at once")
    assert job.wait().counts["completed"] == 3


def test_a_row_that_outlasts_the_allocation_holds_up_no_other(simulated):
    cluster = simulated(time_limit=3600, stop_before=0)
    cluster.run(60)
    job = cluster.client.submit(["true"], items=rows(wall=["59m59s", "1m"]), time_limit="{wall}")
    assert cluster.finish().status == 75
    assert states(cluster.client, job) == ["pending", "completed"]
    cluster.resume(keep_alive=False, remote_command=False)
    assert cluster.await_end().status == 0


def test_a_new_leader_keeps_each_rows_time_limit(simulated):
    cluster = simulated(nodes=2, cores=2)
    client = cluster.client
    client.drain("n0")
    job = client.submit(["forever"], items=rows(wall=["10m", "1h"]), time_limit="{wall}")
    cluster.run(60)
    cluster.restart_leader()
    (short,) = client.wait(f"{job}_1")
    assert (short.state, short.attempts, job.status().counts["running"]) == ("timeout", 1, 1)
    job.wait()
    seconds = [each.ended_at - each.started_at for each in client.status(job, expand=True)]
    assert seconds == pytest.approx([600, 3600], abs=1.1)
