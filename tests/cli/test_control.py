"""The verbs and options that steer jobs. tests/broker/core has the rules behind them."""

import signal


def states(client, *jobs, **options):
    return [job.state for job in client.status(*jobs, **options)]


def test_cancel_takes_ids_elements_and_filters(nestor, client):
    client.submit_many(({"command": ["true"], "name": n} for n in ("a1", "a2", "b")), hold=True)
    array = client.submit(["true"], array=4, hold=True)
    assert "--all" in nestor.refusal("cancel")
    assert nestor.json("cancel", "--name", "a*") == ["1", "2"]
    nestor("cancel", f"{array}_[2-3]")
    assert states(client, array, expand=True) == ["pending", "cancelled", "cancelled", "pending"]
    assert "no job" in nestor("cancel", 1).stderr
    assert "cancelled 2 jobs" in nestor("cancel", "--all").stderr
    assert set(states(client)) == {"cancelled"}


def test_hold_update_and_release_change_the_order(nestor, shared, gate, wait_until):
    blocker = shared.submit(gate.command, tasks=4)
    wait_until(lambda: blocker.status().state == "running")
    jobs = shared.submit_many([["sh", "-c", f"echo {name} >> order"] for name in "abc"], tasks=4)
    nestor("hold", jobs[0])
    assert "held" in jobs[0].status().reason
    nestor("update", jobs[2], "--priority", 5)
    gate.open()
    shared.wait(*jobs[1:])
    nestor("update", jobs[0], "-n", 1)
    assert "cores" in nestor.refusal("update", jobs[0], "-n", 9)
    nestor("release", "--all")
    shared.wait_all()
    assert (nestor.cwd / "order").read_text().replace("\n", "") == "ccccbbbba"


def test_a_running_job_gets_a_signal_or_a_new_limit(nestor, client, wait_until):
    signalled, limited = client.submit_many([["sleep", 1000]] * 2, time_limit="1h")
    wait_until(lambda: states(client) == ["running"] * 2)
    assert "NOPE" in nestor.refusal("signal", "NOPE", signalled)
    nestor("signal", "USR2", signalled)
    nestor("wait", signalled, status=128 + signal.SIGUSR2)
    nestor("update", limited, "-t", "1s")
    assert limited.wait().state == "timeout"


def test_a_time_limit_warns_then_terminates_then_kills(nestor, shared):
    script = "trap 'echo warned' USR1; trap 'echo asked' TERM; while :; do sleep 0.05; done"
    record = nestor.json(
        "submit", "--wait", "-t", "2s", "--signal", "USR1@1s", "sh", "-c", script, status=None
    )
    assert (record["state"], record["signal"]) == ("timeout", signal.SIGKILL)
    assert shared.job(record["id"]).stdout() == b"warned\nasked\n"


def test_the_options_that_steer_a_job_take_effect(nestor, shared, gate, wait_until):
    late = shared.job(nestor.submit("--begin", "+1h", "true"))
    assert "begins" in late.status().reason

    filler = shared.job(nestor.submit("-n", 4, "--preemptible", *gate.command))
    wait_until(lambda: filler.status().state == "running")
    nestor.submit("--priority", 1, "touch", gate.path)
    assert filler.wait().attempts == 2

    array = shared.job(nestor.submit("--array", "1-50%1", "--max-failures", 2, "false"))
    counts = array.wait().counts
    assert (counts["failed"], counts["cancelled"]) == (2, 48)


def test_retries_keep_the_output_of_each_attempt(nestor, shared):
    script = "echo attempt $NESTOR_ATTEMPT; [ -e failed ] || ! touch failed"
    job = nestor.submit("--retries", 3, "sh", "-c", script)
    assert shared.job(job).wait().attempts == 2
    assert nestor("logs", job).stdout == "attempt 2\n"
    assert nestor("logs", "--attempt", 1, job).stdout == "attempt 1\n"


def test_retry_of_an_ended_instance_reruns_only_failures_and_revives_dependents(nestor, client):
    script = "echo {index} >> ran; [ {index} != 2 ] || [ -e fixed ]"
    array = client.submit(["sh", "-c", script], array=3)
    dependent = nestor.submit("--dependency", f"afterok:{array}", "true")
    assert "never" in nestor("wait", dependent, status=1).stderr
    nestor("wait", array, status=1)
    (nestor.cwd / "fixed").touch()
    client.stop()
    nestor("retry", array, "-t", "1h", "-c", 2)
    nestor("resume")
    assert states(client) == ["completed", "completed"]
    assert sorted((nestor.cwd / "ran").read_text().split()) == ["1", "2", "2", "3"]
