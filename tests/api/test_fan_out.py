"""An array that is spread over children is still one array to its user."""

import os
import signal
from pathlib import Path

import pytest

from nestor.api import RefusedError, connect


def sh(script):
    return ["sh", "-c", script]


def lines(path):
    return Path(path).read_text().split() if Path(path).exists() else []


def test_status_logs_and_retry_work_as_on_a_flat_array(client):
    items = [f"item {n}" for n in range(1, 41)]
    script = 'echo "$NESTOR_JOB_ID $NESTOR_ITEM"; test {index} != 7 -o -e mended || exit 3'
    job = client.submit(sh(script), items=items, fan_out="2x2")
    status = job.wait()
    assert (status.state, status.counts["completed"], status.counts["failed"]) == ("failed", 39, 1)
    assert job.stdout().decode().splitlines() == [f"1 {item}" for item in items]
    (failed,) = client.status(job, expand=True, state="failed")
    assert (failed.id, failed.exit_code, failed.item) == ("1_7", 3, "item 7")
    assert [each.id for each in client.status(all=True)] == ["1"]
    assert [len(child["children"]) for child in client.tree()["children"]] == [2, 2]
    Path("mended").touch()
    assert client.retry(job) == ["1"]
    assert job.wait().counts["completed"] == 40


def test_retries_happen_in_the_children(client):
    job = client.submit(sh("test $NESTOR_ATTEMPT = 2"), array=4, retries=1, fan_out=2)
    assert job.wait().state == "completed"
    assert [each.attempts for each in client.status(job, expand=True)] == [2] * 4


def test_cancelling_an_element_kills_it_where_it_runs(client, wait_until):
    job = client.submit(sh("echo $$ > pid{index}; exec sleep 1000"), array="1-2", fan_out=2)
    wait_until(lambda: lines("pid1") and lines("pid2"))
    client.cancel("1_1")
    wait_until(lambda: not Path("/proc", *lines("pid1")).exists())
    assert Path("/proc", *lines("pid2")).exists()
    job.cancel()
    assert job.wait().counts["cancelled"] == 2
    assert client.submit(["true"], tasks=4).wait().state == "completed"


def test_a_dead_childs_elements_go_to_the_others(client, wait_until):
    script = "echo {index} >> started; until test -e go; do sleep 0.05; done"
    job = client.submit(sh(script), array="1-20", fan_out=2)
    wait_until(lambda: len(lines("started")) == 4)
    os.kill(client.tree()["children"][0]["info"]["supervisor_pid"], signal.SIGKILL)
    Path("go").touch()
    assert job.wait().counts["completed"] == 20
    assert set(lines("started")) == {str(n) for n in range(1, 21)}


def test_resume_finishes_it_and_keeps_what_was_reported(nestor, client, wait_until):
    script = "echo {index} >> ran; until test {index} -le 4 -o -e go; do sleep 0.05; done"
    job = client.submit(sh(script), array="1-12", fan_out=2)
    wait_until(lambda: job.status().counts["completed"] >= 2)
    done = [str(each.index) for each in client.status(job, expand=True, state="completed")]
    client.stop()
    Path("go").touch()
    nestor("resume", "--cores", 2)
    with connect(client.uri) as ended:
        assert ended.job(1).status().counts["completed"] == 12
    assert [lines("ran").count(index) for index in done] == [1] * len(done)


def test_only_an_array_fans_out(client):
    with pytest.raises(RefusedError, match="for arrays"):
        client.submit(["true"], fan_out=2)


def test_elements_that_no_longer_fit_in_time_hold_no_cores(nestor):
    script = "nestor submit --array 1-4 --fan-out 2 -t 9m59s true; nestor run -n2 -t 1m touch ran"
    nestor("start", "--cores", 2, "--time-limit", "10m", "--", "sh", "-c", script, status=1)
    assert (nestor.cwd / "ran").exists()


def test_a_new_size_gets_new_children(client):
    job = client.submit(["true"], array=4, fan_out=4, hold=True)
    client.update(job, cores_per_task=2)
    client.release(job)
    assert job.wait().counts["completed"] == 4
    assert client.submit(["true"], dependency="afterstart:1_1").wait().state == "completed"


def test_cancelling_what_is_pending_spares_what_runs(client, wait_until):
    script = "echo {index} >> started; until test -e go; do sleep 0.05; done"
    job = client.submit(sh(script), array="1-40", fan_out=2)
    wait_until(lambda: len(lines("started")) == 4)
    running = lines("started")
    client.cancel(job, state="pending")
    Path("go").touch()
    assert job.wait().counts["cancelled"] >= 30
    assert {client.job(f"1_{index}").status().state for index in running} == {"completed"}
