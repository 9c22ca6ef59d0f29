"""batch and alloc: jobs that are instances."""

import json
import os
import signal

import pytest

from support.leaks import is_alive

pytestmark = pytest.mark.usefixtures("client")


def test_a_child_has_its_grant_and_its_own_queue_and_scheduler(nestor, client):
    child = nestor("batch", "-n", 2, "--scheduler", "sjf", "--keep-alive").stdout.strip()
    assert nestor("--in", child, "run", "-n", 2, "echo", "hi").stdout == "hi\nhi\n"
    assert nestor.json("resources", "--in", child)["total"]["core"] == 2
    assert nestor.json("--in", child, "scheduler", "get")["scheduler"] == "sjf"
    assert nestor("logs", f"{child}/1").stdout == "hi\nhi\n"
    nestor("--in", child, "stop")
    assert client.job(child).wait().state == "completed"


def test_a_child_ends_as_start_would(nestor, client):
    nestor("batch", "--wait", "--ignore-failures", "nestor", "submit", "false")
    nestor("batch", "--wait", "sh", "-c", "echo words; exit 6", status=6)
    assert client.job(2).stdout() == b"words\n"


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


def test_a_batch_script_carries_the_childs_options(nestor):
    text = "#!/bin/sh\n#NESTOR -n 3 --scheduler fcfs\nnestor info --json\n"
    (nestor.cwd / "ensemble.sh").write_text(text)
    nestor("batch", "--wait", "ensemble.sh")
    assert json.loads(nestor("logs", 1).stdout)["scheduler"] == "fcfs"


def test_cancelling_a_child_ends_everything_below(nestor, client, wait_until):
    task = ["sh", "-c", "trap '' TERM; echo $$ > pid.new; mv pid.new pid; exec sleep 1000"]
    nestor("batch", "nestor", "batch", "nestor", "submit", *task)
    wait_until((nestor.cwd / "pid").exists)
    client.cancel(1)
    assert client.job(1).wait().state == "cancelled"
    assert not is_alive(int((nestor.cwd / "pid").read_text()))
    assert client.submit(["true"], tasks=4).wait().state == "completed"


def test_a_checkpoint_signal_reaches_every_depth_once(nestor, client, gate, wait_until):
    def task(name):
        return ["sh", "-c", f"trap 'echo {name} >> saved' USR1; touch {name}; {gate.script}"]

    child = client.batch(tasks=2, keep_alive=True).child()
    child.submit(task("shallow"))
    child.batch(["nestor", "submit", *task("deep")])
    wait_until(lambda: (nestor.cwd / "shallow").exists() and (nestor.cwd / "deep").exists())
    (saved := nestor.cwd / "saved").touch()
    nestor("signal", "USR1", 1)
    wait_until(lambda: len(saved.read_text().split()) >= 2)
    gate.open()
    child.wait_all()
    assert sorted(saved.read_text().split()) == ["deep", "shallow"]


def test_a_resumed_child_continues_its_work(nestor, client, gate, wait_until):
    work = f"nestor submit --wait sh -c 'echo ran >> runs'; nestor submit sh -c \"{gate.script}\""
    job = client.batch(["sh", "-c", work])
    wait_until(lambda: job.stdout() == b"1\n2\n")
    client.stop()
    gate.open()
    nestor("resume")
    assert (nestor.cwd / "runs").read_text() == "ran\n"
    assert [each.state for each in job.child().status()] == ["completed"] * 2


def test_a_child_survives_kill_9_of_its_leader_and_of_its_supervisor(client, gate, wait_until):
    job = client.batch(["nestor", "submit", *gate.command])
    with job.child() as child:
        os.kill(child.info()["pid"], signal.SIGKILL)
        wait_until(lambda: child.info()["epoch"] == 2)
        os.kill(child.info()["supervisor_pid"], signal.SIGKILL)
        gate.open()
        assert job.wait().state == "completed"
        assert [each.state for each in child.status()] == ["completed"]


def test_alloc_runs_its_command_here_and_waits_for_the_jobs(nestor, client):
    script = "read word; nestor submit -n 2 touch $word; exit 4"
    result = nestor("alloc", "-n", 2, "sh", "-c", script, input="made\n", status=4)
    assert result.stdout == "1\n"
    assert (nestor.cwd / "made").exists()
    assert client.job("1/1").status().state == "completed"
    assert "./absent" in nestor.refusal("alloc", "./absent")
    assert client.submit(["true"], tasks=4).wait().state == "completed"


def test_alloc_and_its_child_end_together(nestor, client):
    command = ["sh", "-c", "echo $$; exec sleep 1000"]
    alloc = nestor.spawn("alloc", *command)
    pid = int(alloc.stdout.readline())
    client.cancel(1)
    assert alloc.wait() != 0
    assert not is_alive(pid)

    alloc = nestor.spawn("alloc", *command)
    alloc.stdout.readline()
    os.killpg(alloc.pid, signal.SIGKILL)
    assert client.job(2).wait().state == "cancelled"
