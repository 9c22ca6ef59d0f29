"""Tasks that misbehave."""

import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from nestor.api import connect
from support.leaks import is_alive, marked_processes


@pytest.fixture(autouse=True)
def instance(nestor):
    nestor.start("--cores", 2, "--grace", "1s")


def pids_in_output(nestor, wait_until, job, count):
    wait_until(lambda: nestor("logs", job).stdout.count("\n") == count)
    return list(map(int, nestor("logs", job).stdout.split()))


def test_cores_are_reused_only_when_every_stubborn_descendant_is_gone(nestor, wait_until):
    script = "(trap '' TERM; exec sleep 1000) & echo $!; setsid sleep 1000 & echo $!; wait"
    job = nestor.submit("-c", 2, "sh", "-c", script)
    pids = pids_in_output(nestor, wait_until, job, 2)
    successor = nestor.submit(
        "sh",
        "-c",
        "! grep -sh State " + " ".join(f"/proc/{pid}/status" for pid in pids) + " | grep -v zombie",
    )
    nestor("cancel", job)
    nestor("wait", successor)


def test_a_background_child_does_not_keep_its_job_alive(nestor, wait_until):
    leftover = int(nestor("run", "sh", "-c", "sleep 1000 & echo $!; exit 5", status=5).stdout)
    wait_until(lambda: not is_alive(leftover))


def test_a_daemon_dies_with_the_instance_at_the_latest(nestor):
    daemon = int(nestor("run", "sh", "-c", "setsid sleep 1000 >&- 2>&- & echo $!").stdout)
    nestor("stop")
    assert not is_alive(daemon)


def test_tasks_start_with_default_signals_and_no_stray_descriptors(nestor):
    masks = nestor("run", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").stdout.split()[1::2]
    standard_signals = 2**31 - 1  # the C library keeps the next two for itself
    assert [int(mask, 16) & standard_signals for mask in masks] == [0, 0]
    assert nestor("run", "ls", "/proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
    piped = nestor("run", "bash", "-c", "yes | true; echo ${PIPESTATUS[0]}")
    assert (int(piped.stdout), piped.stderr) == (128 + signal.SIGPIPE, "")


def test_a_task_that_ends_well_kills_nothing(nestor, gate, wait_until):
    script = f"if [ $NESTOR_RANK = 0 ]; then echo $$; else {gate.script}; echo last; fi"
    job = nestor.submit("-n", 2, "sh", "-c", script)
    (early,) = pids_in_output(nestor, wait_until, job, 1)
    wait_until(lambda: not is_alive(early))
    gate.open()
    nestor("wait", job)
    assert nestor("logs", job).stdout.endswith("last\n")


def test_a_task_that_fails_ends_the_job_and_keeps_its_last_words(nestor):
    script = "[ $NESTOR_RANK = 0 ] && exec sleep 1000; echo last words >&2; exit 3"
    assert "last words" in nestor("run", "-n", 2, "sh", "-c", script, status=3).stderr


@pytest.mark.parametrize("command", [["head", "-c", "400M", "/dev/zero"], ["wc", "-c"]])
def test_floods_of_output_and_input_leave_memory_flat(nestor, command):
    nestor("run", "true")
    before = {process: process.memory_info().rss for process in marked_processes()}
    with psutil.Popen(["head", "-c", "400M", "/dev/zero"], stdout=-1) as source:
        with open("/dev/null", "w") as sink:
            run = nestor.spawn("run", *command, stdin=source.stdout, stdout=sink)
        source.stdout.close()
        growth = 0
        with connect(nestor.json("info")["uri"]) as client:
            while run.poll() is None:
                client.status()  # the leader still answers
                growth = max(growth, *(p.memory_info().rss - rss for p, rss in before.items()))
                with suppress(subprocess.TimeoutExpired):
                    run.wait(0.1)
    assert run.returncode == 0
    assert growth < 100 * 2**20


def test_a_job_that_floods_its_output_can_be_cancelled(nestor):
    job = nestor.submit("yes")
    nestor.await_state(job, "running")
    nestor("cancel", job)
    assert nestor.json("wait", job, status=None)[0]["state"] == "cancelled"


def test_a_time_limit_counts_from_the_start_of_the_process(nestor):
    nestor.submit("-c", 2, "-t", "3s", "sleep", 1000)
    assert nestor.json("submit", "--wait", "-t", "2s", "true")["state"] == "completed"


def test_a_time_limit_spares_a_task_whose_launcher_is_behind(nestor):
    nestor("run", "true")
    (launcher,) = (p for p in marked_processes() if "nestor.broker.node.launcher" in p.cmdline())
    with connect(nestor.json("info")["uri"]) as client:
        launcher.suspend()
        job = client.submit(["sleep", 1000], time_limit=0.5)
        time.sleep(0.6)  # a limit that counted from the order would now be over
        resumed_at = time.monotonic()
        launcher.resume()
        assert job.wait().state == "timeout"
    assert time.monotonic() - resumed_at >= 0.5


def test_no_time_limit_reaches_past_the_end_of_the_instance(nestor, wait_until):
    with connect(nestor.json("info")["uri"]) as root:
        job = root.batch([], time_limit="1h", keep_alive=True)
        child = job.child()
        inner = child.submit(["sh", "-c", "echo $$; exec sleep 1000"], time_limit="30m")
        pid = int(wait_until(inner.stdout))
        root.update(job, time_limit=0.1)
        job.wait(60)
        assert not is_alive(pid)


def test_slow_checkpoint_handlers_in_a_child_finish(nestor, wait_until):
    script = "trap 'sleep 1.5; echo saved; exit' USR1; echo ready; while :; do sleep 0.05; done"
    with connect(nestor.json("info")["uri"]) as root:
        job = root.batch([], keep_alive=True)
        inner = job.child().submit(["sh", "-c", script])
        wait_until(inner.stdout)
        job.signal("USR1")
        assert inner.wait(60).attempts == 1  # its handler outlasts the grace period
        assert inner.stdout() == b"ready\nsaved\n"


def test_input_that_nobody_reads_waits_at_its_source(nestor, wait_until):
    with psutil.Popen(["cat", "/dev/zero"], stdout=-1) as source:
        run = nestor.spawn("run", "sleep", 1000, stdin=source.stdout)
        source.stdout.close()
        wait_until(lambda: nestor.json("status", "--state", "running"))
        for _ in range(3):  # a new interpreter each, which gives a greedy reader time to show
            nestor("status")
        assert source.io_counters().write_chars < 64 * 2**20
        nestor("cancel", 1)
        assert run.wait(60) != 0
