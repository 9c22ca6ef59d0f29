"""Running a job again: by its own `retries`, and on request."""

from itertools import pairwise

import pytest

from nestor.api import RefusedError


def test_the_pause_between_attempts_doubles_up_to_five_minutes(cluster, client):
    status = client.submit(["false"], retries=11).wait()
    assert (status.state, status.attempts) == ("failed", 12)
    pauses = [later.started_at - earlier.ended_at for earlier, later in pairwise(cluster.tasks())]
    assert pauses == pytest.approx([1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300], abs=0.2)


def test_retries_stop_at_the_first_success(client):
    status = client.submit(["flaky"], retries=3).wait()
    assert (status.state, status.attempts) == ("completed", 2)


def test_retries_cover_timeouts(client):
    status = client.submit(["forever"], time_limit="1h", retries=1).wait()
    assert (status.state, status.attempts) == ("timeout", 2)


def test_retry_reruns_only_the_failed_elements_and_revives_dependents(cluster, client):
    @cluster.program
    def work(task):
        return 1, int((task.index, task.attempt) == (2, 1))

    job = client.submit(["work"], array=3)
    dependent = client.submit(["true"], dependency=job)
    assert (job.wait().counts["failed"], dependent.wait().state) == (1, "cancelled")
    assert client.retry(job, time_limit="1h", cores_per_task=2) == [job.id]
    assert (job.wait().counts["completed"], dependent.wait().state) == (3, "completed")
    assert [status.attempts for status in client.status(job, expand=True)] == [1, 2, 1]
    again = cluster.tasks(job)[-1]
    assert (again.index, again.launch.time_limit, again.uses.totals()["core"]) == (2, 3600, 2)
    assert client.retry(job) == []


def test_retry_with_a_new_size(cluster, client):
    job = client.submit(["flaky"])
    job.wait()
    with pytest.raises(RefusedError, match="never run"):
        client.retry(job, tasks=99)
    client.retry(job, tasks=2)
    assert job.wait().state == "completed"
    assert [task.uses.totals()["core"] for task in cluster.tasks()] == [1, 2]


def test_a_cancelled_job_is_retried_only_on_request(client):
    job = client.submit(["true"], hold=True)
    assert job.cancel()
    assert not job.cancel()
    assert client.retry(job) == []
    assert client.retry(job, state="cancelled") == [job.id]
    client.release(job)
    assert job.wait().state == "completed"


def test_max_failures_cancels_the_rest_and_retry_revives_it(cluster, client):
    is_mended = False

    @cluster.program
    def work(task):
        return 1, int(not is_mended)

    job = client.submit(["work"], array="1-20%1", max_failures=3)
    status = job.wait()
    assert (status.state, status.counts["failed"], status.counts["cancelled"]) == ("failed", 3, 17)
    is_mended = True
    client.retry(job)
    assert job.wait().counts["completed"] == 20


def test_an_array_counts_its_attempts_through_retries_and_cancellations(cluster, client):
    @cluster.program
    def work(task):
        return 1 if task.index < 4 else 60, int(task.index == 1)

    array = client.submit(["work"], array="1-9", max_running=2)

    def check(expected):
        assert sum(each.attempts for each in client.status(array, expand=True)) == expected
        assert array.status().attempts == expected

    cluster.running(f"{array}_5")
    check(5)
    client.cancel(f"{array}_[5-9]")
    array.wait()
    check(5)
    client.retry(f"{array}_[1-6]", state="failed,cancelled")
    array.wait()
    check(8)
