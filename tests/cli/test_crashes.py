"""kill -9 of each of an instance's processes."""

import os
import signal

import psutil
import pytest

from support.leaks import is_alive, marked_processes

VICTIMS = ["leader", "launcher", "supervisor", "leader launcher", "supervisor leader launcher"]


def kill(nestor, victims):
    facts = nestor.json("info")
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
def test_no_task_is_left_unmanaged_and_no_job_is_lost(nestor, gate, wait_until, victims):
    nestor.start("--cores", 2, "--grace", "1s")
    nestor.submit("--wait", "sh", "-c", "echo ran >> finished")
    script = f"setsid sleep 1000 & echo $$ $!; {gate.script}; kill $!"
    running = nestor.submit("-c", 2, "sh", "-c", script)
    nestor.submit("--dependency", f"afterok:{running}", "true")
    tasks = list(map(int, wait_until(lambda: nestor("logs", running).stdout.split())))

    pids = kill(nestor, victims)
    if "supervisor" in victims:
        wait_until(lambda: not is_alive(pids["supervisor"]) and not is_alive(pids["leader"]))
        if victims == "supervisor":
            wait_until(lambda: not any(map(is_alive, tasks)))
        nestor.resume("--cores", 2)
    wait_until(lambda: not any(map(is_alive, tasks)))

    gate.open()
    assert [job["attempts"] for job in nestor.json("wait", "--all")] == [1, 2, 1]
    assert (nestor.cwd / "finished").read_text() == "ran\n"
    assert nestor.submit("true") == "4"


def test_an_array_in_full_flight_survives_repeated_crashes(nestor, wait_until):
    nestor.start("--cores", 4)
    array = nestor.submit("--array", "1-1500", "sh", "-c", "echo {index} >> ran")
    waiting = nestor.spawn("wait", array)
    reported = {}
    for least in 100, 500, 900:
        wait_until(lambda least=least: nestor.job(array)["counts"].get("completed", 0) >= least)
        done = nestor.json("status", "--expand", "--state", "completed", array)
        runs = (nestor.cwd / "ran").read_text().split()
        reported = {str(each["index"]): runs.count(str(each["index"])) for each in done} | reported
        os.kill(nestor.json("info")["pid"], signal.SIGKILL)
    assert waiting.wait() == 0
    runs = (nestor.cwd / "ran").read_text().split()
    assert set(map(int, runs)) == set(range(1, 1501))
    assert {index: runs.count(index) for index in reported} == reported
    assert nestor.json("info")["epoch"] == 4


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
