"""Holds, limits, priorities and the rest of what steers a job once it is in."""

import signal

import pytest

from nestor.api import RefusedError
from nestor.broker.core.requests.selection import JOBS_A_COMMIT


@pytest.fixture
def running(cluster, client):
    """Submits a job of one minute, and waits until it runs."""

    def submit(**options):
        job = client.submit(["sleep", 60], **options)
        cluster.running(job)
        return job

    return submit


def test_max_running_can_be_raised(cluster, client):
    job = client.submit(["sleep", 60], array="1-6%2")
    cluster.run(1)
    assert job.status().counts["running"] == 2
    assert job.status().reasons == {"at most 2 may run at once": 4}
    client.update(job, max_running=3)
    cluster.run(1)
    assert job.status().counts["running"] == 3
    assert job.wait().counts["completed"] == 6


@pytest.mark.parametrize("hours", [1, 3])
def test_update_changes_the_limit_of_a_running_job(cluster, client, hours):
    job = client.submit(["forever"], time_limit="2h")
    cluster.running(job)
    assert client.update(job, time_limit=f"{hours}h") == [job.id]
    status = job.wait()
    assert status.state == "timeout"
    assert status.ended_at - status.started_at == pytest.approx(hours * 3600, abs=1.1)


def test_priority_decides_who_is_next(client, running):
    running(tasks=4)
    jobs = [client.submit(["true"], tasks=4, priority=priority) for priority in (0, 5, -5, 1)]
    client.update(jobs[2], priority=9)
    by_start = sorted(client.wait(*jobs), key=lambda status: status.started_at)
    assert [status.priority for status in by_start] == [9, 5, 1, 0]


def test_hold_and_release_by_filter(client, running):
    blocker = running(tasks=4)
    kept, free = client.submit(["true"], name="later"), client.submit(["true"])
    assert client.hold(name="lat*") == [kept.id]
    client.wait(blocker, free)
    assert kept.status().reason.startswith("held")
    assert client.release(all=True) == [kept.id]
    assert kept.wait().state == "completed"


def test_cancel_by_state_spares_what_runs(cluster, client):
    job = client.submit(["sleep", 60], array=10)
    cluster.run(1)
    assert client.cancel(state="pending") == [job.id]
    counts = job.wait().counts
    assert (counts["completed"], counts["cancelled"]) == (4, 6)


def test_a_job_begins_at_its_time(cluster, client):
    moment = cluster.now + 1800
    late, soon = client.submit(["true"], begin="+1h"), client.submit(["true"], begin=moment)
    assert soon.wait().started_at == pytest.approx(moment + 0.05, abs=0.05)
    assert late.status().reason.startswith("begins in")


def test_a_signal_goes_only_to_a_job_that_runs(cluster, client, running):
    job, held = running(), client.submit(["true"], hold=True)
    assert (job.signal("USR1"), held.signal("USR1")) == (True, False)
    job.wait()
    assert [number for _, number in cluster.tasks(job)[0].signals] == [signal.SIGUSR1]


def test_preemption_evicts_as_few_as_possible(client, running):
    victims = [running(preemptible=True) for _ in range(3)]
    protected = running()
    assert client.submit(["true"], tasks=2, priority=1).wait().state == "completed"
    assert sorted((s.state, s.attempts) for s in client.wait(*victims)) == [
        ("completed", 1),
        ("completed", 2),
        ("completed", 2),
    ]
    assert protected.wait().attempts == 1


def test_only_a_higher_priority_evicts(client, running):
    filler = running(tasks=4, preemptible=True)
    assert client.submit(["true"]).wait().started_at >= filler.wait().ended_at
    assert filler.status().attempts == 1


def test_a_key_names_one_request(client):
    job = client.submit(["true"], key="step-1")
    job.wait()
    again, other = client.submit_many({"command": ["true"], "key": f"step-{n}"} for n in (1, 2))
    assert (again.id, again.existed, other.existed) == (job.id, True, False)
    with pytest.raises(RefusedError, match="another request"):
        client.submit(["false"], key="step-1")


def test_cancel_races_with_start_and_with_a_scheduler_swap(client):
    jobs = []
    for scheduler in ("fcfs", "easy", "conservative", "greedy", "sjf") * 2:
        batch = client.submit_many([["forever"], ["true"], ["true"], ["true"]] * 4)
        client.plugins(scheduler=scheduler)
        client.cancel(*batch[::2])
        jobs += batch
    final = {status.id: status.state for status in client.wait(*jobs)}
    endings = [(e.job, e.kind) for e in client.events() if e.kind in ("completed", "cancelled")]
    assert sorted(endings) == sorted(final.items())
    assert client.submit(["true"], tasks=4).wait().state == "completed"


def test_jobs_that_could_never_fit_are_each_refused(client):
    for options in [{"tasks": 5}, {"nodes": 2}, {"mem": "1E"}, {"resources": {"unicorn": 1}}] * 20:
        with pytest.raises(RefusedError, match="never run"):
            client.submit(["true"], **options)
    assert client.submit(["true"]).wait().id == "1"


def test_cancelling_a_long_queue_starts_none_of_it(cluster, client, running):
    for _ in range(4):
        running()
    waiting = client.submit_many([["true"]] * (3 * JOBS_A_COMMIT))
    cancelled = client.cancel(all=True)
    client.wait_all()
    assert len(cluster.tasks()) == 4
    assert cancelled == [str(job) for job in range(1, 5 + len(waiting))]


def test_control_reaches_more_jobs_than_one_commit_takes(client):
    client.drain("n0")
    ids = [job.id for job in client.submit_many([["true"]] * (JOBS_A_COMMIT + 1), name="b")]
    assert client.hold(name="[!b]") == []
    assert client.hold(name="[!a]") == ids
    assert client.update(state="pending", priority=3) == ids
    assert client.job(ids[-1]).status().priority == 3
    assert client.cancel(state="running") == []
    assert client.cancel(all=True) == ids
    assert client.counts()["jobs"]["cancelled"] == len(ids)
