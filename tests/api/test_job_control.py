"""Retries, limits, priorities and the rest of what steers a job once it is in."""

import signal
import time
from pathlib import Path

import pytest

from nestor.api import RefusedError, start
from nestor.broker.core.requests.control import JOBS_A_COMMIT


def sh(script):
    return ["sh", "-c", script]


@pytest.fixture
def running(client, wait_until):
    """Submits a job and waits until it runs."""

    def submit(command, **options):
        job = client.submit(command, **options)
        wait_until(lambda: job.status().state == "running")
        return job

    return submit


def test_retries_keep_the_output_of_each_attempt(client):
    job = client.submit(sh("echo try $NESTOR_ATTEMPT; false"), retries=1, hold=True)
    client.release(job)
    assert (job.wait().state, job.status().attempts) == ("failed", 2)
    assert job.stdout() == b"try 2\n"
    assert [output.data for output in client.logs(job, attempt=1)] == [b"try 1\n"]


def test_following_goes_on_with_the_next_attempt(client, gate):
    job = client.submit(sh(f"echo try $NESTOR_ATTEMPT; {gate.script}; false"), retries=1)
    logs = client.logs(job, follow=True)
    assert next(logs).data == b"try 1\n"
    gate.open()
    notice, second = logs
    assert (notice.stream, second.data) == ("notice", b"try 2\n")


def test_retries_cover_timeouts(client, gate):
    job = client.submit(gate.command, time_limit=0.1, retries=1)
    assert (job.wait().state, job.status().attempts) == ("timeout", 2)


def test_retry_reruns_only_the_failed_elements(client):
    job = client.submit(sh("test {index} != 2 -o -e mended"), array=3)
    assert job.wait().counts["failed"] == 1
    Path("mended").touch()
    assert client.retry(job) == [job.id]
    assert job.wait().counts["completed"] == 3
    assert [status.attempts for status in client.status(job, expand=True)] == [1, 2, 1]
    assert client.retry(job) == []


def test_retry_with_a_new_size(client):
    job = client.submit(sh("test $NESTOR_SIZE = 2"))
    job.wait()
    with pytest.raises(RefusedError, match="never run"):
        client.retry(job, tasks=99)
    client.retry(job, tasks=2)
    assert job.wait().state == "completed"


def test_a_cancelled_job_is_retried_only_on_request(client):
    job = client.submit(["true"], hold=True)
    assert job.cancel()
    assert not job.cancel()
    assert client.retry(job) == []
    assert client.retry(job, state="cancelled") == [job.id]
    client.release(job)
    assert job.wait().state == "completed"


def test_max_failures_cancels_the_rest_and_retry_revives_it(client):
    job = client.submit(["test", "-e", "mended"], array="1-20%1", max_failures=3)
    status = job.wait()
    assert (status.state, status.counts["failed"], status.counts["cancelled"]) == ("failed", 3, 17)
    Path("mended").touch()
    client.retry(job)
    assert job.wait().counts["completed"] == 20


def test_max_running_can_be_raised(client, gate, wait_until):
    job = client.submit(gate.command, array="1-6%2")
    wait_until(lambda: job.status().counts["running"] == 2)
    assert job.status().reasons == {"at most 2 may run at once": 4}
    client.update(job, max_running=3)
    wait_until(lambda: job.status().counts["running"] == 3)
    gate.open()
    assert job.wait().counts["completed"] == 6


def test_a_time_limit_warns_then_terminates_then_kills(client):
    script = "trap 'echo USR1' USR1; trap 'echo TERM' TERM; while :; do sleep 0.05; done"
    job = client.submit(sh(script), time_limit=2, signal="USR1@1s")
    status = job.wait()
    assert (status.state, status.signal) == ("timeout", signal.SIGKILL)
    assert job.stdout() == b"USR1\nTERM\n"


def test_update_changes_the_limit_of_a_running_job(client, gate, running):
    job = running(gate.command, time_limit="1h")
    assert client.update(job, time_limit=0.01) == [job.id]
    assert job.wait().state == "timeout"


def test_priority_decides_who_is_next(client, gate, running):
    running(gate.command, tasks=4)
    jobs = [client.submit(["true"], tasks=4, priority=priority) for priority in (0, 5, -5, 1)]
    client.update(jobs[2], priority=9)
    gate.open()
    by_start = sorted(client.wait(*jobs), key=lambda status: status.started_at)
    assert [status.priority for status in by_start] == [9, 5, 1, 0]


def test_hold_and_release_by_filter(client, gate, running):
    blocker = running(gate.command, tasks=4)
    kept, free = client.submit(["true"], name="later"), client.submit(["true"])
    assert client.hold(name="lat*") == [kept.id]
    gate.open()
    client.wait(blocker, free)
    assert kept.status().reason.startswith("held")
    assert client.release(all=True) == [kept.id]
    assert kept.wait().state == "completed"


def test_cancel_by_state_spares_what_runs(client, gate, wait_until):
    job = client.submit(gate.command, array=10)
    wait_until(lambda: job.status().counts["running"] == 4)
    assert client.cancel(state="pending") == [job.id]
    gate.open()
    counts = job.wait().counts
    assert (counts["completed"], counts["cancelled"]) == (4, 6)


def test_begin(client):
    moment = time.time() + 0.5
    late, soon = client.submit(["true"], begin="+1h"), client.submit(["true"], begin=moment)
    assert soon.wait().started_at >= moment - 0.01
    assert late.status().reason.startswith("begins in")


def test_signal_reaches_a_running_job(client, gate, wait_until):
    job = client.submit(sh(f"trap 'exit 5' USR1; echo ready; {gate.script}"))
    wait_until(job.stdout)
    assert job.signal("USR1")
    assert job.wait().exit_code == 5


def test_preemption_evicts_as_few_as_possible(client, gate, running):
    victims = [running(gate.command, preemptible=True) for _ in range(3)]
    protected = running(gate.command)
    assert client.submit(["true"], tasks=2, priority=1).wait().state == "completed"
    gate.open()
    assert sorted((s.state, s.attempts) for s in client.wait(*victims)) == [
        ("completed", 1),
        ("completed", 2),
        ("completed", 2),
    ]
    assert protected.wait().attempts == 1


def test_a_key_names_one_request(client):
    job = client.submit(["true"], key="step-1")
    job.wait()
    again, other = client.submit_many({"command": ["true"], "key": f"step-{n}"} for n in (1, 2))
    assert (again.id, again.existed, other.existed) == (job.id, True, False)
    with pytest.raises(RefusedError, match="another request"):
        client.submit(["false"], key="step-1")


def test_cancel_races_with_start_and_with_a_scheduler_swap(client):
    jobs = []
    for scheduler in ("fcfs", "easy", "conservative", "greedy") * 3:
        batch = client.submit_many([["true"]] * 30)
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


def test_cpu_jobs_pass_urgent_jobs_that_wait_for_a_pool(tmp_path, gate, wait_until):
    with start(state_dir=tmp_path / "state", cores=4, resources={"license": 1}) as client:
        holder = client.submit(gate.command, resources={"license": 1})
        wait_until(lambda: holder.status().state == "running")
        urgent = client.submit(["true"], resources={"license": 1}, priority=10)
        assert client.submit(["true"], tasks=2).wait().state == "completed"
        assert "license" in urgent.status().reason
        gate.open()
    assert client.exit_status == 0


def test_cancelling_a_long_queue_starts_none_of_it(client, running):
    for _ in range(4):
        running(["sleep", "1000"])
    waiting = client.submit_many([["touch", "started"]] * (3 * JOBS_A_COMMIT))
    cancelled = client.cancel(all=True)
    client.wait_all()
    assert not Path("started").exists()
    assert cancelled == [str(job) for job in range(1, 5 + len(waiting))]
