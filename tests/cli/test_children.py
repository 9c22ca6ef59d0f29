"""batch and alloc: jobs that are instances."""

import json
import os
import signal

import pytest

from support.leaks import is_alive


@pytest.fixture(autouse=True)
def instance(nestor):
    nestor.start("--cores", 4, "--grace", "2s")


def test_a_child_has_its_grant_and_its_own_queue_and_scheduler(nestor):
    child = nestor("batch", "-n", 2, "--scheduler", "sjf", "--keep-alive").stdout.strip()
    assert nestor("--in", child, "run", "-n", 2, "echo", "hi").stdout == "hi\nhi\n"
    assert "2" in nestor.refusal("--in", child, "submit", "-n", 3, "true")
    assert nestor.json("resources", "--in", child)["total"]["core"] == 2
    assert nestor.json("resources")["free"]["core"] == 2
    assert nestor.json("--in", child, "scheduler", "get")["scheduler"] == "sjf"
    assert nestor.json("scheduler", "get")["scheduler"] == "easy"
    assert len(nestor.json("status")) == 1
    assert nestor("logs", f"{child}/1").stdout == "hi\nhi\n"
    nestor("--in", child, "stop")
    nestor("wait", child)
    assert nestor.json("resources")["free"]["core"] == 4


def test_children_nest_and_stay_readable_after_their_end(nestor):
    batch = ["nestor", "batch", "--name"]
    nestor(*batch[1:], "outer", "--wait", *batch, "inner", "nestor", "submit", "echo", "deep")
    nestor("stop")
    assert nestor("logs", "1/1/1").stdout == "deep\n"
    assert nestor.json("--in", "1/1/..", "status")[0]["name"] == "inner"
    tree = nestor("status", "--tree").stdout.splitlines()
    assert ("outer" in tree[-2], "inner" in tree[-1], "1 completed" in tree[-1]) == (True,) * 3
    assert nestor.json("status", "--tree")["children"][0]["children"][0]["path"] == "1/1"


def test_a_child_reaches_its_parent(nestor):
    nestor("batch", "--wait", "nestor", "--in", "..", "submit", "--name", "sibling", "true")
    assert nestor.json("wait", 2)[0]["name"] == "sibling"
    assert "parent" in nestor.refusal("--in", "..", "status")
    assert "child" in nestor.refusal("--in", 2, "status")


def test_a_child_ends_as_start_would(nestor):
    nestor("batch", "--wait", "nestor", "submit", "false", status=1)
    nestor("batch", "--wait", "--ignore-failures", "nestor", "submit", "false")
    nestor("batch", "--wait", "sh", "-c", "echo words; exit 6", status=6)
    assert nestor("logs", 3).stdout == "words\n"


def test_a_batch_script_carries_the_childs_options(nestor):
    text = "#!/bin/sh\n#NESTOR -n 3 --scheduler fcfs\nnestor info --json\n"
    (nestor.cwd / "ensemble.sh").write_text(text)
    nestor("batch", "--wait", "ensemble.sh")
    assert json.loads(nestor("logs", 1).stdout)["scheduler"] == "fcfs"


def test_cancelling_a_child_ends_everything_below(nestor, wait_until):
    task = ["sh", "-c", "trap '' TERM; echo $$ > pid.new; mv pid.new pid; exec sleep 1000"]
    nestor("batch", "nestor", "batch", "nestor", "submit", *task)
    wait_until((nestor.cwd / "pid").exists)
    nestor("cancel", 1)
    nestor.await_state(1, "cancelled")
    assert not is_alive(int((nestor.cwd / "pid").read_text()))
    nestor("run", "-n", 4, "true")


def test_a_checkpoint_signal_reaches_every_depth_once(nestor, gate, wait_until):
    def task(name):
        return ["sh", "-c", f"trap 'echo {name} >> saved' USR1; touch {name}; {gate.script}"]

    nestor("batch", "-n", 2, "--keep-alive")
    nestor("--in", 1, "submit", *task("shallow"))
    nestor("--in", 1, "batch", "nestor", "submit", *task("deep"))
    wait_until(lambda: (nestor.cwd / "shallow").exists() and (nestor.cwd / "deep").exists())
    (saved := nestor.cwd / "saved").touch()
    nestor("signal", "USR1", 1)
    wait_until(lambda: len(saved.read_text().split()) >= 2)
    gate.open()
    nestor("--in", 1, "wait", "--all")
    assert sorted(saved.read_text().split()) == ["deep", "shallow"]


def test_a_resumed_child_continues_its_work(nestor, gate, wait_until):
    work = f"nestor submit --wait sh -c 'echo ran >> runs'; nestor submit sh -c \"{gate.script}\""
    nestor("batch", "sh", "-c", work)
    wait_until(lambda: nestor("logs", 1).stdout == "1\n2\n")
    nestor("stop")
    gate.open()
    nestor("resume")
    assert (nestor.cwd / "runs").read_text() == "ran\n"
    assert [job["state"] for job in nestor.json("--in", 1, "status")] == ["completed"] * 2


@pytest.mark.parametrize("victim", ["pid", "supervisor_pid"])
def test_a_child_survives_kill_9(nestor, gate, victim):
    nestor("batch", "nestor", "submit", *gate.command)
    facts = nestor.json("--in", 1, "info")
    os.kill(facts[victim], signal.SIGKILL)
    gate.open()
    nestor("wait", 1)
    assert [job["state"] for job in nestor.json("--in", 1, "status")] == ["completed"]


def test_alloc_runs_its_command_here_and_waits_for_the_jobs(nestor):
    script = "read word; nestor submit -n 2 touch $word; exit 4"
    result = nestor("alloc", "-n", 2, "sh", "-c", script, input="made\n", status=4)
    assert result.stdout == "1\n"
    assert (nestor.cwd / "made").exists()
    assert nestor.job("1/1")["state"] == "completed"
    assert "./absent" in nestor.refusal("alloc", "./absent")
    nestor("run", "-n", 4, "true")


def test_alloc_and_its_child_end_together(nestor):
    command = ["sh", "-c", "echo $$; exec sleep 1000"]
    alloc = nestor.spawn("alloc", *command)
    pid = int(alloc.stdout.readline())
    nestor("cancel", 1)
    assert alloc.wait() != 0
    assert not is_alive(pid)

    alloc = nestor.spawn("alloc", *command)
    alloc.stdout.readline()
    os.killpg(alloc.pid, signal.SIGKILL)
    nestor.await_state(2, "cancelled")
