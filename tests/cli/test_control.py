"""Dependencies, retries, limits, and the verbs that change jobs."""

import signal

import pytest


@pytest.fixture(autouse=True)
def instance(nestor):
    nestor.start("--cores", 4, "--grace", "1s")


def states(nestor, *words):
    return [job["state"] for job in nestor.json("status", *words)]


def test_cancel_takes_ids_elements_and_filters(nestor):
    for name in "a1", "a2", "b":
        nestor.submit("--hold", "--name", name, "true")
    array = nestor.submit("--hold", "--array", "1-4", "true")
    assert "--all" in nestor.refusal("cancel")
    assert nestor.json("cancel", "--name", "a*") == ["1", "2"]
    nestor("cancel", f"{array}_[2-3]")
    assert states(nestor, "--expand", array) == ["pending", "cancelled", "cancelled", "pending"]
    assert "no job" in nestor("cancel", 1).stderr
    assert "cancelled 2 jobs" in nestor("cancel", "--all").stderr
    assert set(states(nestor)) == {"cancelled"}


def test_hold_update_and_release_change_the_order(nestor, gate):
    nestor.await_state(nestor.submit("-n", 4, *gate.command), "running")
    jobs = [nestor.submit("-n", 4, "sh", "-c", f"echo {name} >> order") for name in "abc"]
    nestor("hold", jobs[0])
    assert "held" in nestor.job(jobs[0])["reason"]
    nestor("update", jobs[2], "--priority", 5)
    gate.open()
    nestor("wait", *jobs[1:])
    nestor("update", jobs[0], "-n", 1)
    assert "cores" in nestor.refusal("update", jobs[0], "-n", 9)
    nestor("release", "--all")
    nestor("wait", "--all")
    assert (nestor.cwd / "order").read_text().replace("\n", "") == "ccccbbbba"


def test_signal(nestor):
    job = nestor.submit("sleep", 1000)
    nestor.await_state(job, "running")
    assert "NOPE" in nestor.refusal("signal", "NOPE", job)
    nestor("signal", "USR2", job)
    nestor("wait", job, status=128 + signal.SIGUSR2)


def test_a_time_limit_warns_then_terminates_then_kills(nestor):
    script = "trap 'echo warned' USR1; trap 'echo asked' TERM; while :; do sleep 0.1; done"
    record = nestor.json(
        "submit", "--wait", "-t", "3s", "--signal", "USR1@1s", "sh", "-c", script, status=None
    )
    assert (record["state"], record["signal"]) == ("timeout", signal.SIGKILL)
    assert nestor("logs", 1).stdout == "warned\nasked\n"


def test_a_running_job_can_get_a_new_limit(nestor):
    job = nestor.submit("-t", "1h", "sleep", 1000)
    nestor.await_state(job, "running")
    nestor("update", job, "-t", "1s")
    assert nestor.json("wait", job, status=None)[0]["state"] == "timeout"


def test_begin_delays_the_start(nestor):
    assert "begins" in nestor.job(nestor.submit("--begin", "+1h", "true"))["reason"]
    record = nestor.json("submit", "--wait", "--begin", "+2s", "true")
    assert record["started_at"] > record["submitted_at"]


def test_retries_keep_the_output_of_each_attempt(nestor):
    script = "echo attempt $NESTOR_ATTEMPT; [ -e failed ] || ! touch failed"
    job = nestor.submit("--retries", 3, "sh", "-c", script)
    nestor.submit("--wait", "--dependency", f"afterok:{job}", "true")
    assert nestor.job(job)["attempts"] == 2
    assert nestor("logs", job).stdout == "attempt 2\n"
    assert nestor("logs", "--attempt", 1, job).stdout == "attempt 1\n"


@pytest.mark.parametrize("ended", [False, True])
def test_retry_reruns_only_failures_and_revives_dependents(nestor, ended):
    script = "echo {index} >> ran; [ {index} != 2 ] || [ -e fixed ]"
    array = nestor.submit("--array", "1-3", "sh", "-c", script)
    dependent = nestor.submit("--dependency", f"afterok:{array}", "true")
    assert "never" in nestor("wait", dependent, status=1).stderr
    nestor("wait", array, status=1)
    (nestor.cwd / "fixed").touch()
    if ended:
        nestor("stop")
    nestor("retry", array, "-t", "1h", "-c", 2)
    nestor("resume" if ended else "wait")
    assert states(nestor) == ["completed", "completed"]
    assert sorted((nestor.cwd / "ran").read_text().split()) == ["1", "2", "2", "3"]


def test_max_failures_gives_up_an_array(nestor):
    nestor("submit", "--wait", "--array", "1-50%1", "--max-failures", 2, "false", status=1)
    counts = nestor.job(1)["counts"]
    assert (counts["failed"], counts["cancelled"]) == (2, 48)


def test_a_chain_of_afternotok_stops_at_the_first_success(nestor):
    job = nestor.submit("--hold", "false")
    for program in "true", "true", "true":
        job = nestor.submit("--dependency", f"afternotok:{job}", program)
    nestor("release", 1)
    nestor("wait", status=1)
    assert states(nestor) == ["failed", "completed", "cancelled", "cancelled"]


def test_cancelled_finished_and_started_jobs_are_valid_targets(nestor, gate):
    cancelled, finished = nestor.submit("--hold", "true"), nestor.submit("--wait", "true")
    running = nestor.submit(*gate.command)
    needs = f"afterany:{cancelled},afterok:{finished},afterstart:{running}"
    job = nestor.submit("--dependency", needs, "true")
    assert f"afterany:{cancelled}" in nestor.job(job)["reason"]
    nestor("cancel", cancelled)
    nestor("wait", job)


def test_aftercorr_goes_element_by_element(nestor):
    first = nestor.submit("--array", "1-3", "test", "{index}", "!=", 2)
    second = nestor.submit("--array", "1-3", "--dependency", f"aftercorr:{first}", "true")
    nestor("wait", second, status=1)
    assert states(nestor, "--expand", second) == ["completed", "cancelled", "completed"]


def test_an_urgent_job_evicts_a_preemptible_one(nestor, gate):
    filler = nestor.submit("-n", 4, "--preemptible", *gate.command)
    nestor.await_state(filler, "running")
    nestor.submit("--wait", "--priority", 1, "touch", gate.path)
    assert nestor.json("wait", filler)[0]["attempts"] == 2


def test_cancel_racing_with_starts_and_swaps_leaves_one_state_and_free_cores(nestor):
    from nestor.api import connect

    client = connect(nestor.json("info")["uri"])
    for scheduler in ("fcfs", "sjf", "conservative", "easy") * 3:
        jobs = client.submit_many([["true"], ["sleep", "1000"]] * 5)
        client.plugins(scheduler=scheduler)
        client.cancel(*(job.id for job in jobs))
    client.close()
    nestor.submit("--wait", "-n", 4, "true")
    ends = [
        e["job"] for e in nestor.json("events") if e["kind"] in ("completed", "cancelled", "failed")
    ]
    assert sorted(map(int, ends)) == list(range(1, 122))
