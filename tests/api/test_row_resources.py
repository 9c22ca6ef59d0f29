"""An array whose rows ask for different resources."""

import os
import signal

import pytest

from nestor.api import RefusedError, connect
from nestor.simulator import read_report, read_trace
from support.waiting import wait_until

CORES = ["sh", "-c", "echo $NESTOR_CORES | tr , '\\n' | wc -l"]


def rows(**columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def test_each_row_gets_what_it_asks_for(nestor, client):
    items = rows(cores=[1, 4, 2, 1], wall=["1h", "2h", "1h", "1h"])
    job = client.submit(CORES, items=items, cores_per_task="{cores}", time_limit="{wall}")
    assert job.wait().state == "completed"
    assert job.stdout().split() == [b"1", b"4", b"2", b"1"]
    assert [each.time_limit / 3600 for each in client.status(job, expand=True)] == [1, 2, 1, 1]
    assert sorted(each.runs for each in read_report(client.uri).requests) == [1, 3]
    shapes = [each.demand.shape for each in read_trace(client.uri).jobs]
    assert [shape.cores_per_task for shape in shapes] == [1, 4, 2, 1]


def test_a_rows_time_limit_is_enforced_and_a_retry_overrides_it(client):
    script = ["sh", "-c", "[ $NESTOR_ATTEMPT$0 != 1200ms ] || sleep 600", "{wall}"]
    job = client.submit(script, items=rows(wall=["200ms", "1h"]), time_limit="{wall}")
    job.wait()
    assert [each.state for each in client.status(job, expand=True)] == ["timeout", "completed"]
    client.retry(job, time_limit="2h")
    assert (job.wait().state, client.status(f"{job}_1")[0].time_limit) == ("completed", 7200)


def test_a_row_that_can_never_run_is_refused_by_its_index(client):
    with pytest.raises(RefusedError, match="element 2 can never run here"):
        client.submit(CORES, items=rows(cores=[1, 64]), cores_per_task="{cores}")


def test_rows_obey_a_hold_a_cancel_and_the_most_running(client, gate):
    job = client.submit(gate.command, array="1-4%2", cores_per_task="{index}", hold=True)
    client.cancel(f"{job}_1")
    assert "held" in client.status(f"{job}_2")[0].reason
    client.release(job)
    wait_until(lambda: job.status().counts["running"])
    reasons = [each.reason for each in client.status(job, expand=True)]
    assert ("core" in reasons[2], reasons[3]) == (True, "at most 2 may run at once")
    gate.open()
    assert job.wait().counts["completed"] == 3


def test_a_row_that_outlasts_the_allocation_holds_up_no_other(nestor):
    (nestor.cwd / "rows").write_text("wall\n59m59s\n1m\n")
    submit = ["nestor", "submit", "--each-row", "rows", "-t", "{wall}", "true"]
    nestor(
        "start",
        "-t",
        "1h",
        "--stop-before",
        "0s",
        "--",
        "sh",
        "-c",
        'sleep 1.1; "$@"',
        "-",
        *submit,
        status=75,
    )
    assert [each["state"] for each in nestor.json("status", "--expand")] == ["pending", "completed"]
    nestor("resume")


def test_a_new_leader_keeps_each_rows_time_limit(nestor):
    with connect(nestor.start("--emulate", "--nodes", 2, "--cores", 2)) as client:
        client.drain("node0")
        job = client.submit(["sleep", 600], items=rows(wall=["4s", "1h"]), time_limit="{wall}")
        wait_until(lambda: job.status().counts["running"] == 2)
        os.kill(client.info()["pid"], signal.SIGKILL)
        (short,) = client.wait(f"{job}_1")
        assert (short.state, short.attempts, job.status().counts["running"]) == ("timeout", 1, 1)
