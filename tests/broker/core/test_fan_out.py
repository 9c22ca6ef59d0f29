"""An array that is spread over children is still one array to its user."""

import pytest

from nestor.api import RefusedError


@pytest.mark.parametrize(("levels", "grandchildren"), [("2", 0), ("2x2", 2)])
def test_status_and_retry_work_as_on_a_flat_array(cluster, client, levels, grandchildren):
    is_mended = False

    @cluster.program
    def work(task):
        return 1, 3 * (task.index == 7 and not is_mended)

    items = [f"item {n}" for n in range(1, 21)]
    job = client.submit(["work", "{item}"], items=items, fan_out=levels)
    cluster.run(3)
    assert [len(child["children"]) for child in client.tree()["children"]] == [grandchildren] * 2
    status = job.wait()
    assert (status.state, status.counts["completed"], status.counts["failed"]) == ("failed", 19, 1)
    (failed,) = client.status(job, expand=True, state="failed")
    assert (failed.id, failed.exit_code, failed.item, failed.attempts) == ("1_7", 3, "item 7", 1)
    assert failed.nodes == ["n0"]
    client.wait_all()
    assert [each.id for each in client.status(all=True)] == ["1"]
    assert sum(client.counts()["elements"].values()) == 20
    assert client.counts()["children"] == []
    is_mended = True
    assert client.retry(job) == ["1"]
    assert job.wait().counts["completed"] == 20
    assert len(cluster.tasks(job)) == 21


def test_retries_happen_in_the_children(cluster, client):
    job = client.submit(["flaky"], array=4, retries=1, fan_out=2)
    assert job.wait().state == "completed"
    assert [each.attempts for each in client.status(job, expand=True)] == [2] * 4
    assert cluster.root not in [task.broker.instance for task in cluster.tasks()]


def test_cancelling_an_element_kills_it_where_it_runs(cluster, client):
    job = client.submit(["forever"], array=2, fan_out=2)
    first, second = cluster.running("1_1"), cluster.running("1_2")
    client.cancel("1_1")
    cluster.run(3)
    assert (first.is_running, second.is_running) == (False, True)
    job.cancel()
    assert job.wait().counts["cancelled"] == 2
    assert client.submit(["true"], tasks=4).wait().state == "completed"


def test_cancelling_what_is_pending_spares_what_runs(cluster, client):
    job = client.submit(["sleep", 60], array=40, fan_out=2)
    cluster.run(5)
    running = [task.id for task in cluster.running_tasks()]
    client.cancel(job, state="pending")
    assert (len(running), job.wait().counts["cancelled"]) == (4, 36)
    assert {status.state for status in client.status(*running)} == {"completed"}


def test_a_dead_childs_elements_go_to_the_others(cluster, client):
    job = client.submit(["sleep", 60], array=20, fan_out=2)
    cluster.run(5)
    cluster.running(job).broker.instance.supervisor.task.crash()
    assert job.wait().counts["completed"] == 20
    assert {task.index for task in cluster.tasks()} == set(range(1, 21))


def test_resume_finishes_it_and_keeps_what_was_reported(cluster, client):
    job = client.submit(["sleep", 60], array=12, fan_out=2)
    cluster.run(90)
    done = [each.id for each in client.status(job, expand=True, state="completed")]
    client.stop()
    cluster.await_end()
    cluster.resume()
    assert cluster.client.job(1).wait().counts["completed"] == 12
    assert [len(cluster.tasks(element)) for element in done] == [1] * 4


def test_only_an_array_fans_out(client):
    with pytest.raises(RefusedError, match="for arrays"):
        client.submit(["true"], fan_out=2)


def test_elements_that_no_longer_fit_in_time_hold_no_cores(simulated):
    cluster = simulated(cores=2, time_limit=600)
    cluster.client.submit(["true"], array=4, fan_out=2, time_limit="9m59s")
    assert cluster.client.submit(["true"], tasks=2, time_limit="1m").wait().state == "completed"
    assert cluster.finish().status == 1


def test_a_new_size_gets_new_children(client):
    job = client.submit(["true"], array=4, fan_out=4, hold=True)
    client.update(job, cores_per_task=2)
    client.release(job)
    assert job.wait().counts["completed"] == 4
    assert client.submit(["true"], dependency="afterstart:1_1").wait().state == "completed"
