"""Submitting jobs and learning what became of them."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nestor.api import PartlySubmittedError, RefusedError, connect
from nestor.api._submit.submitting import JOBS_A_MESSAGE


def sh(script):
    return ["sh", "-c", script]


def test_a_job_from_submit_to_its_record(client):
    job = client.submit(sh("echo $GREETING; echo oops >&2; exit 3"), env={"GREETING": "hello"})
    status = job.wait()
    assert (status.id, status.name, status.state) == (job.id, "sh", "failed")
    assert (status.exit_code, status.exit_status, status.attempts) == (3, 3, 1)
    assert status.nodes == client.info()["nodes"]
    assert status.submitted_at <= status.started_at <= status.ended_at
    assert json.loads(json.dumps(status.to_json())) == status.to_json()
    assert (job.stdout(), job.stderr()) == (b"hello\n", b"oops\n")
    assert [event.kind for event in client.events(job)] == ["submitted", "started", "failed"]


def test_a_signal_shows_in_the_exit_status(client):
    status = client.submit(sh("kill -USR2 $$")).wait()
    assert (status.signal, status.exit_status) == (signal.SIGUSR2, 128 + signal.SIGUSR2)


def test_binary_output_of_many_pages_is_exact(client):
    data = os.urandom(5 * 2**20)
    Path("data").write_bytes(data)
    job = client.submit(["cat", "data"])
    assert b"".join(output.data for output in client.logs(job, follow=True)) == data
    assert job.stdout() == data


def test_output_names_its_rank(client):
    job = client.submit(sh("echo $NESTOR_RANK"), tasks=3)
    job.wait()
    assert {(o.rank, o.data) for o in client.logs(job)} == {(n, b"%d\n" % n) for n in range(3)}


def test_output_that_was_lost_is_announced(client):
    job = client.submit(["echo", "precious"])
    job.wait()
    for segment in Path(client.info()["state_dir"], "output").iterdir():
        os.truncate(segment, 0)
    with pytest.warns(UserWarning, match="cut: the last 9 bytes"):
        assert job.stdout() == b""


def test_output_is_followed_while_the_job_runs(client, gate):
    logs = client.logs(client.submit(sh(f"echo one; {gate.script}; echo two")), follow=True)
    assert next(logs).data == b"one\n"
    gate.open()
    assert [output.data for output in logs] == [b"two\n"]


def test_an_array_gives_its_output_in_order(client):
    job = client.submit(["echo", "{index}"], array=range(0, 1200, 2))
    expected = b"".join(b"%d\n" % index for index in range(0, 1200, 2))
    assert b"".join(output.data for output in client.logs(job, follow=True)) == expected
    assert job.stdout() == expected
    assert client.job(f"{job}_600").stdout() == b"600\n"
    assert job.status().counts["completed"] == job.status().attempts == 600


def test_a_sweep_comes_back_with_its_parameters(client):
    rows = [{"x": "1", "label": "$(a b)"}, {"x": "0", "label": "'"}]
    job = client.submit([*sh('echo "$1"; exit $2'), "-", "{label}", "{x}"], items=rows)
    assert job.wait().state == "failed"
    elements = client.status(job, expand=True)
    assert [(e.index, e.row, e.exit_code) for e in elements] == [(1, rows[0], 1), (2, rows[1], 0)]
    assert [e.id for e in client.status(state="completed", expand=True)] == [f"{job}_2"]
    assert job.stdout() == b"$(a b)\n'\n"


def test_a_huge_array_is_one_record(client):
    job = client.submit(["true"], array=1_000_000, hold=True)
    client.cancel(f"{job}_[10-19]")
    (status,) = client.status()
    assert (status.counts["pending"], status.counts["cancelled"]) == (999_990, 10)
    assert client.counts()["elements"] == status.counts
    assert [s.state for s in client.status(f"{job}_[9-10]")] == ["pending", "cancelled"]
    assert len(client.status(job, state="cancelled", expand=True)) == 10


def test_submit_many_keeps_order_and_own_options(client):
    count = 2 * JOBS_A_MESSAGE + 100
    entries = ({"command": ["echo", n], "name": f"n{n}", "priority": n % 2} for n in range(count))
    jobs = client.submit_many(entries, hold=True)
    found = client.status(*jobs)
    assert [(s.name, s.priority) for s in found] == [(f"n{n}", n % 2) for n in range(count)]
    assert [int(job.id) for job in jobs] == list(range(1, count + 1))
    assert len(client.status()) == 1000
    assert len(client.status(all=True)) == client.counts()["jobs"]["pending"] == count
    assert [s.name for s in client.status(name="n7?")] == [f"n{n}" for n in range(70, 80)]


def test_submit_many_says_what_was_accepted_before_a_refusal(client):
    entries = [["true"]] * JOBS_A_MESSAGE + [{"command": ["true"], "tasks": 99}]
    with pytest.raises(PartlySubmittedError, match="never run") as caught:
        client.submit_many(entries, hold=True)
    assert caught.value.jobs == [status.id for status in client.status(all=True)]


def test_the_default_status_keeps_the_latest_finished(client):
    jobs = client.submit_many([["true"]] * 15, tasks=4)
    assert client.wait_all()
    assert [status.id for status in client.status()] == [job.id for job in jobs[-10:]]


def test_waiting_times_out(client, gate):
    job = client.submit(gate.command)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.01)
    with pytest.raises(TimeoutError):
        next(client.as_completed([job], timeout=0.01))
    assert not client.wait_all(timeout=0)
    gate.open()
    assert job.wait().exit_status == 0


def test_as_completed_yields_jobs_as_they_end(client, gate):
    slow, quick = client.submit(gate.command), client.submit(["true"])
    array = client.submit(["true"], array=3, hold=True)
    ended = client.as_completed([slow, quick, f"{array}_2"])
    assert next(ended).id == quick.id
    client.cancel(f"{array}_[1-2]")
    assert next(ended).id == f"{array}_2"
    gate.open()
    assert [status.id for status in ended] == [slow.id]


def test_events_are_followed_to_the_jobs_end(client):
    job = client.submit(["true"], hold=True)
    events = client.events(job, follow=True)
    assert next(events).kind == "submitted"
    client.release(job)
    assert [event.kind for event in events] == ["released", "started", "completed"]


def test_run_takes_input(client):
    job = client.run(["wc", "-c"])
    assert job.write(b"x" * 2**20)
    job.write(b"")
    assert job.wait().state == "completed"
    assert job.stdout().strip() == b"%d" % 2**20
    assert not job.write(b"late")


def test_a_job_from_run_goes_with_its_client(client, gate):
    with connect(client.uri) as other:
        job = other.run(gate.command)
    assert client.job(job.id).wait().state == "cancelled"


def test_files_stand_in_for_the_streams(client):
    Path("in-1").write_text("text")
    job = client.submit(["cat"], array=1, input="in-{index}", output="out-{index}")
    assert job.wait().state == "completed"
    assert Path("out-1").read_text() == "text"
    assert [(output.stream, output.data) for output in client.logs(job)] == [("stdout", b"text")]


def test_a_captured_script_outlives_its_file(client):
    Path("script").write_text("#!/bin/sh\necho before $1")
    job = client.submit(["script", "word"], capture_script=True, hold=True)
    Path("script").unlink()
    client.release(job)
    job.wait()
    assert job.stdout() == b"before word\n"


def test_threads_share_a_client(client):
    def echo(number):
        job = client.submit(["echo", number])
        job.wait()
        return int(job.stdout())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(64))) == list(range(64))


def test_what_does_not_exist_is_refused(client):
    job, array = client.submit(["true"], hold=True), client.submit(["true"], array=2)
    for call, cause in [
        (lambda: client.status(99), "no job 99"),
        (lambda: client.wait(job, 99), "no job 99"),
        (lambda: client.cancel(99), "no job 99"),
        (lambda: list(client.events(99)), "no job 99"),
        (lambda: client.status("twelve"), "not a job id"),
        (lambda: client.status(f"{job}_1"), "not an array"),
        (lambda: client.status(f"{array}_3"), "no such element"),
        (lambda: client.status(state="done"), "not a state"),
        (lambda: list(client.logs(array, attempt=2)), "no attempt 2"),
        (lambda: client.submit([]), "empty"),
        (lambda: client.submit(["true"], name=object()), "is not text"),
        (lambda: client.status(name=object()), "cannot be sent"),
        (lambda: client.cancel(), "no job is named"),
        (lambda: client.child(job), "not a child"),
        (lambda: client.parent(), "root"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            call()


def test_the_instance_describes_itself(client):
    (node,) = client.info()["nodes"]
    assert client.resources()["total"]["core"] == 4
    assert node in client.resources("dot")
    assert client.plugins(scheduler="fcfs")["current"]["scheduler"] == "fcfs"
    client.drain(node, "repairs")
    job = client.submit(["true"])
    assert client.info()["drained"] == {node: "repairs"}
    assert job.status().state == "pending"
    client.undrain([node])
    assert job.wait().state == "completed"
