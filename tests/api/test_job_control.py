"""Retries, signals and cancellations of real processes. tests/broker/core has their rules."""


def sh(script):
    return ["sh", "-c", script]


def test_each_attempt_keeps_its_output_and_following_goes_on_with_the_next(shared, gate):
    job = shared.submit(sh(f"echo try $NESTOR_ATTEMPT; {gate.script}; false"), retries=1)
    logs = shared.logs(job, follow=True)
    assert next(logs).data == b"try 1\n"
    gate.open()
    notice, second = logs
    assert (notice.stream, second.data) == ("notice", b"try 2\n")
    assert (job.wait().state, job.status().attempts) == ("failed", 2)
    assert job.stdout() == b"try 2\n"
    assert [output.data for output in shared.logs(job, attempt=1)] == [b"try 1\n"]


def test_signal_reaches_a_running_job(shared, gate, wait_until):
    job = shared.submit(sh(f"trap 'exit 5' USR1; echo ready; {gate.script}"))
    wait_until(job.stdout)
    assert job.signal("USR1")
    assert job.wait().exit_code == 5


def test_cancel_races_with_start_and_with_a_scheduler_swap(client):
    jobs = []
    for scheduler in ("fcfs", "easy", "conservative", "greedy", "sjf") * 2:
        batch = client.submit_many([["sleep", 1000], ["true"], ["true"], ["true"]] * 5)
        client.plugins(scheduler=scheduler)
        client.cancel(*batch[::2])
        jobs += batch
    final = {status.id: status.state for status in client.wait(*jobs)}
    endings = [(e.job, e.kind) for e in client.events() if e.kind in ("completed", "cancelled")]
    assert sorted(endings) == sorted(final.items())
    assert client.submit(["true"], tasks=4).wait().state == "completed"
