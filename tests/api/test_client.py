"""Submitting jobs and learning what became of them."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nestor.api import RefusedError, connect


def sh(script):
    return ["sh", "-c", script]


def test_a_job_from_submit_to_its_record(shared):
    job = shared.submit(sh("echo $GREETING; echo oops >&2; exit 3"), env={"GREETING": "hello"})
    status = job.wait()
    assert (status.id, status.name, status.state) == (job.id, "sh", "failed")
    assert (status.exit_code, status.exit_status, status.attempts) == (3, 3, 1)
    assert status.nodes == shared.info()["nodes"]
    assert status.submitted_at <= status.started_at <= status.ended_at
    assert json.loads(json.dumps(status.to_json())) == status.to_json()
    assert (job.stdout(), job.stderr()) == (b"hello\n", b"oops\n")
    assert [event.kind for event in shared.events(job)] == ["submitted", "started", "failed"]


def test_a_signal_shows_in_the_exit_status(shared):
    status = shared.submit(sh("kill -USR2 $$")).wait()
    assert (status.signal, status.exit_status) == (signal.SIGUSR2, 128 + signal.SIGUSR2)


def test_binary_output_of_many_pages_is_exact(shared):
    data = os.urandom(5 * 2**20)
    Path("data").write_bytes(data)
    job = shared.submit(["cat", "data"])
    assert b"".join(output.data for output in shared.logs(job, follow=True)) == data
    assert job.stdout() == data


def test_output_names_its_rank(shared):
    job = shared.submit(sh("echo $NESTOR_RANK"), tasks=3)
    job.wait()
    assert {(o.rank, o.data) for o in shared.logs(job)} == {(n, b"%d\n" % n) for n in range(3)}


def test_output_that_was_lost_is_announced(client):
    job = client.submit(["echo", "precious"])
    job.wait()
    for segment in Path(client.info()["state_dir"], "output").iterdir():
        os.truncate(segment, 0)
    with pytest.warns(UserWarning, match="cut: the last 9 bytes"):
        assert job.stdout() == b""


def test_output_is_followed_while_the_job_runs(shared, gate):
    logs = shared.logs(shared.submit(sh(f"echo one; {gate.script}; echo two")), follow=True)
    assert next(logs).data == b"one\n"
    gate.open()
    assert [output.data for output in logs] == [b"two\n"]


def test_an_array_gives_its_output_in_order(shared):
    job = shared.submit(["echo", "{index}"], array=range(0, 1200, 2))
    expected = b"".join(b"%d\n" % index for index in range(0, 1200, 2))
    assert b"".join(output.data for output in shared.logs(job, follow=True)) == expected
    assert job.stdout() == expected
    assert shared.job(f"{job}_600").stdout() == b"600\n"
    assert job.status().counts["completed"] == job.status().attempts == 600


def test_a_sweep_comes_back_with_its_parameters(client):
    rows = [{"x": "1", "label": "$(a b)"}, {"x": "0", "label": "'"}]
    job = client.submit([*sh('echo "$1"; exit $2'), "-", "{label}", "{x}"], items=rows)
    assert job.wait().state == "failed"
    elements = client.status(job, expand=True)
    assert [(e.index, e.row, e.exit_code) for e in elements] == [(1, rows[0], 1), (2, rows[1], 0)]
    assert [e.id for e in client.status(state="completed", expand=True)] == [f"{job}_2"]
    assert job.stdout() == b"$(a b)\n'\n"


def test_waiting_times_out(shared, gate):
    job = shared.submit(gate.command)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.01)
    with pytest.raises(TimeoutError):
        next(shared.as_completed([job], timeout=0.01))
    assert not shared.wait_all(timeout=0)
    gate.open()
    assert job.wait().exit_status == 0


def test_run_takes_input(shared):
    job = shared.run(["wc", "-c"])
    assert job.write(b"x" * 2**20)
    job.write(b"")
    assert job.wait().state == "completed"
    assert job.stdout().strip() == b"%d" % 2**20
    assert not job.write(b"late")


def test_a_job_from_run_goes_with_its_client(shared, gate):
    with connect(shared.uri) as other:
        job = other.run(gate.command)
    assert shared.job(job.id).wait().state == "cancelled"


def test_files_stand_in_for_the_streams(shared):
    Path("in-1").write_text("text")
    job = shared.submit(["cat"], array=1, input="in-{index}", output="out-{index}")
    assert job.wait().state == "completed"
    assert Path("out-1").read_text() == "text"
    assert [(output.stream, output.data) for output in shared.logs(job)] == [("stdout", b"text")]


def test_a_captured_script_outlives_its_file(shared):
    Path("script").write_text("#!/bin/sh\necho before $1")
    job = shared.submit(["script", "word"], capture_script=True, hold=True)
    Path("script").unlink()
    shared.release(job)
    job.wait()
    assert job.stdout() == b"before word\n"


def test_threads_share_a_client(shared):
    def echo(number):
        job = shared.submit(["echo", number])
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
