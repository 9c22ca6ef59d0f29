"""kill -9 of each of an instance's processes."""

import os
import signal

import psutil
import pytest

from nestor.api import connect
from support.leaks import is_alive, marked_processes
from support.waiting import PATIENCE_SECONDS

VICTIMS = ["leader", "launcher", "supervisor", "leader launcher", "supervisor leader launcher"]


def kill(client, victims):
    facts = client.info()
    (launcher,) = (
        process.pid
        for process in psutil.Process(facts["pid"]).children()
        if "launcher" in " ".join(process.cmdline())
    )
    pids = {"supervisor": facts["supervisor_pid"], "leader": facts["pid"], "launcher": launcher}
    for number in signal.SIGSTOP, signal.SIGKILL:  # so that none outlives the others to clean up
        for victim in victims.split():
            os.kill(pids[victim], number)
    return pids


@pytest.mark.parametrize("victims", VICTIMS)
def test_no_task_is_left_unmanaged_and_no_job_is_lost(nestor, client, gate, wait_until, victims):
    client.submit(["sh", "-c", "echo ran >> finished"]).wait()
    script = f"setsid sleep 1000 & echo $$ $!; {gate.script}; kill $!"
    running = client.submit(["sh", "-c", script], cores_per_task=4)
    client.submit(["true"], dependency=running)
    tasks = list(map(int, wait_until(running.stdout).split()))

    pids = kill(client, victims)
    if "supervisor" in victims:
        wait_until(lambda: not is_alive(pids["supervisor"]) and not is_alive(pids["leader"]))
        if victims == "supervisor":
            wait_until(lambda: not any(map(is_alive, tasks)))
        wait_until(lambda: not client.live)
        nestor.resume("--cores", 4)
    wait_until(lambda: not any(map(is_alive, tasks)))

    gate.open()
    assert [(job.state, job.attempts) for job in client.wait(1, 2, 3)] == [
        ("completed", attempts) for attempts in (1, 2, 1)
    ]
    assert (nestor.cwd / "finished").read_text() == "ran\n"
    assert client.submit(["true"]).id == "4"


def test_an_array_in_full_flight_survives_repeated_crashes(nestor, client, wait_until):
    array = client.submit(["sh", "-c", "echo {index} >> ran"], array=1500)
    waiting = nestor.spawn("wait", array)
    reported = {}
    for least in 100, 500, 900:
        wait_until(lambda least=least: array.status().counts["completed"] >= least)
        done = client.status(array, expand=True, state="completed")
        runs = (nestor.cwd / "ran").read_text().split()
        reported = {str(each.index): runs.count(str(each.index)) for each in done} | reported
        os.kill(client.info()["pid"], signal.SIGKILL)
    assert waiting.wait() == 0
    runs = (nestor.cwd / "ran").read_text().split()
    assert set(map(int, runs)) == set(range(1, 1501))
    assert {index: runs.count(index) for index in reported} == reported
    assert client.info()["epoch"] == 4


def test_the_command_outlives_its_leader(nestor):
    leader = "$(nestor info | awk '$1 == \"Leader\" { print $3 }')"
    script = f"nestor submit true; kill -9 {leader}; nestor submit true"
    assert nestor("start", "sh", "-c", script).stdout == "1\n2\n"


def test_the_command_dies_with_its_supervisor(nestor, gate, wait_until):
    start = nestor.spawn("start", "sh", "-c", f"nestor submit true; {gate.script}")
    start.stdout.readline()
    start.kill()
    wait_until(lambda: not marked_processes())
    gate.open()
    assert nestor("resume").stdout == "1\n"


def test_a_stop_outlasts_its_leader(nestor, wait_until):
    with connect(nestor.start("--grace", "1h")) as client:
        script = "trap 'touch told' TERM; touch ready; while :; do sleep 0.1; done"
        client.submit(["sh", "-c", script], cwd=nestor.cwd)
        wait_until((nestor.cwd / "ready").exists)
        leader, stop = client.info()["pid"], nestor.spawn("stop")
        wait_until((nestor.cwd / "told").exists)
        os.kill(leader, signal.SIGKILL)
        assert stop.wait(PATIENCE_SECONDS) == 0
        assert (client.info()["epoch"], client.job(1).status().state) == (2, "pending")
