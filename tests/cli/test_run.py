"""`nestor run`: a job that behaves as a local command."""

import os
import signal
import subprocess

import pytest

from support.leaks import is_alive


@pytest.fixture(autouse=True)
def instance(nestor):
    nestor.start("--cores", 4, "--grace", "1s")


def test_streams_and_exit_status_are_the_jobs(nestor):
    result = nestor("run", "sh", "-c", "cat; echo problem >&2; exit 7", input="data", status=7)
    assert (result.stdout, result.stderr) == ("data", "problem\n")


def test_binary_data_passes_through(nestor):
    data = os.urandom(5_000_000)
    assert nestor("run", "cat", input=data, text=False).stdout == data


def test_input_and_output_are_live(nestor):
    run = nestor.spawn("run", "cat", stdin=subprocess.PIPE)
    for line in "one\n", "two\n":
        print(line, end="", file=run.stdin, flush=True)
        assert run.stdout.readline() == line
    run.stdin.close()
    assert run.wait() == 0


def test_endless_input_does_not_outlast_the_job(nestor):
    with open("/dev/zero") as zeros:
        run = nestor.spawn("run", "head", "-c", 3, stdin=zeros)
    assert (run.communicate(), run.returncode) == (("\0\0\0", ""), 0)


def test_labels_keep_lines_whole(nestor):
    script = "printf 'rank '; echo $NESTOR_RANK; printf unfinished"
    lines = nestor("run", "-n", 2, "--label", "sh", "-c", script).stdout.splitlines()
    assert sorted(lines) == ["0: rank 0", "0: unfinished", "1: rank 1", "1: unfinished"]


def test_a_fatal_signal_is_named(nestor):
    result = nestor("run", "sh", "-c", "kill -SEGV $$", status=128 + signal.SIGSEGV)
    assert "SEGV" in result.stderr or "Segmentation" in result.stderr


def test_signals_are_passed_on_and_a_second_interrupt_cancels(nestor):
    script = "trap 'echo usr1' USR1; trap 'echo int' INT; echo up; while :; do sleep 0.1; done"
    run = nestor.spawn("run", "sh", "-c", script)
    assert run.stdout.readline() == "up\n"
    for number, answer in (signal.SIGUSR1, "usr1\n"), (signal.SIGINT, "int\n"):
        run.send_signal(number)
        assert run.stdout.readline() == answer
    run.send_signal(signal.SIGINT)
    assert run.wait() != 0
    assert nestor.job(1)["state"] == "cancelled"


def test_an_interrupt_cancels_a_job_that_still_waits(nestor, wait_until):
    run = nestor.spawn("run", "--hold", "true")
    wait_until(lambda: nestor.json("status"))
    run.send_signal(signal.SIGINT)
    assert run.wait() != 0
    assert nestor.job(1)["state"] == "cancelled"


def test_a_third_interrupt_gets_out_of_a_hung_instance(nestor, wait_until):
    run = nestor.spawn("run", "sh", "-c", "echo up; exec sleep 1000")
    run.stdout.readline()
    os.kill(leader := nestor.json("info")["pid"], signal.SIGSTOP)
    wait_until(lambda: run.send_signal(signal.SIGINT) or run.poll() is not None)
    os.kill(leader, signal.SIGCONT)
    assert run.returncode == -signal.SIGINT
    assert nestor.json("wait", 1, status=None)[0]["state"] in ("cancelled", "failed")


def test_the_job_dies_with_its_client(nestor):
    run = nestor.spawn("run", "sh", "-c", "echo $$; exec sleep 1000")
    task = int(run.stdout.readline())
    run.kill()
    nestor.await_state(1, "cancelled")
    assert not is_alive(task)


def test_stopping_the_instance_ends_the_run(nestor):
    run = nestor.spawn("run", "sh", "-c", "echo up; exec sleep 1000")
    run.stdout.readline()
    nestor("stop")
    assert run.wait() != 0
    assert run.stderr.read().count("\n") == 1
    assert nestor.job(1)["state"] == "cancelled"
