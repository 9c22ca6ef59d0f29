"""An output file holds the last attempt's output, on any number of nodes and elements."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from nestor.api import NestorWarning, connect
from nestor.storage.output.output_files import KEPT_BYTES
from support.waiting import wait_until

THREE_NODES = ("--emulate", "--nodes", 3, "--cores", 2)
FAIL_FIRST = 'echo "try $NESTOR_ATTEMPT"; [ $NESTOR_ATTEMPT = 2 ]'


def shell(script):
    return ["sh", "-c", script]


def lines(path):
    return Path(path).read_text().splitlines() if os.path.exists(path) else []


def logs(client, job, attempt=None):
    pieces = list(client.logs(job, attempt=attempt))
    return tuple(
        b"".join(each.data for each in pieces if (each.stream == "notice") == is_notice).decode()
        for is_notice in (False, True)
    )


@pytest.fixture
def cluster(nestor, monkeypatch):
    monkeypatch.chdir(nestor.cwd)
    with connect(nestor.start(*THREE_NODES, "--grace", "1s")) as client:
        yield client


@pytest.fixture
def shared_cluster(share):
    return share(*THREE_NODES)


def test_the_rule_holds_for_any_nodes_and_attempts(shared_cluster):
    script = f"[ $NESTOR_RANK = 0 ] || exit 0; {FAIL_FIRST}"
    jobs = {}
    for nodes, mode in itertools.product((1, 2), ("truncate", "append")):
        Path(file := f"{mode}-{nodes}").write_text("last week\n")
        options = {"nodes": nodes, "output": file, "open_mode": mode}
        jobs[file] = shared_cluster.submit(shell(script), retries=1, **options)
    for file, job in jobs.items():
        assert job.wait().state == "completed", file
        assert lines(file) == ["last week", "try 1"] * ("append" in file) + ["try 2"], file
        assert [logs(shared_cluster, job, n) for n in (1, 2)] == [
            ("try 1\n", ""),
            ("try 2\n", ""),
        ], file


def test_a_file_follows_a_job_on_several_nodes_and_is_whole_for_its_dependent(shared_cluster, gate):
    script = f"echo early; echo bad >&2; {gate.script}; seq 300000"
    job = shared_cluster.submit(shell(script), nodes=3, output="out", error="err")
    count = shared_cluster.submit(["wc", "-c", "out"], dependency=job)
    wait_until(lambda: (lines("out"), lines("err")) == (["early"] * 3, ["bad"] * 3))
    gate.open()
    count.wait()
    size = len("early\n") + sum(len(str(number)) + 1 for number in range(1, 300001))
    assert count.stdout() == b"%d out\n" % (3 * size)


def test_elements_that_share_a_file_each_arrive_whole_and_once(shared_cluster):
    Path("all").write_text("last week\n")
    script = "yes $0 | head -n $(($0 % 10 ? 2 : 500000)); [ $0$NESTOR_ATTEMPT != 71 ]"
    job = shared_cluster.submit([*shell(script), "{index}"], array=40, retries=1, output="all")
    assert job.wait().state == "completed"
    found = lines("all")
    starts = [line for before, line in zip([None, *found], found, strict=False) if line != before]
    assert sorted(map(int, starts)) == list(range(1, 41))
    assert len(found) == 36 * 2 + 4 * 500000


def test_rows_share_only_the_files_that_they_name_alike(shared):
    items = [{"group": group, "n": n} for n, group in enumerate("aab")]
    script = [*shell("echo $0; echo e$0 >&2"), "{n}"]
    shared.submit(script, items=items, output="{group}.out", error="{n}.err").wait()
    assert (sorted(lines("a.out")), lines("b.out"), lines("1.err")) == (["0", "1"], ["2"], ["e1"])


def test_a_retry_takes_the_failed_output_out_of_a_shared_file(shared):
    script = "echo $0 try $NESTOR_ATTEMPT; [ $0$NESTOR_ATTEMPT != 21 ]"
    job = shared.submit([*shell(script), "{index}"], array=3, output="all")
    job.wait()
    assert sorted(lines("all")) == ["1 try 1", "2 try 1", "3 try 1"]
    shared.retry(job)
    job.wait()
    assert sorted(lines("all")) == ["1 try 1", "2 try 2", "3 try 1"]


def test_files_survive_the_leaders_death(cluster, gate):
    cluster.drain("node0")  # whose tasks die with the leader
    script = shell(f"echo begin; {gate.script}; echo end")
    wide = {"nodes": 2, "tasks": 2}
    jobs = [cluster.submit(script, output=m, open_mode=m, **wide) for m in ("truncate", "append")]
    wait_until(lambda: lines("truncate") == lines("append") == ["begin"] * 2)
    cluster.status()  # which waits for a commit
    os.kill(cluster.info()["pid"], signal.SIGKILL)
    wait_until(lambda: cluster.info()["epoch"] == 2)
    gate.open()
    assert [job.wait().attempts for job in jobs] == [1, 1]
    assert sorted(lines("truncate")) == lines("append") == ["begin", "begin", "end", "end"]


def test_a_shared_file_has_each_element_once_whenever_the_leader_dies(cluster):
    job = cluster.submit(["echo", "{index}"], array=1500, output="all")
    for epoch, progress in enumerate((100, 600), 2):
        wait_until(lambda: len(lines("all")) >= progress)  # noqa: B023
        os.kill(cluster.info()["pid"], signal.SIGKILL)
        wait_until(lambda: cluster.info()["epoch"] == epoch)  # noqa: B023
    assert job.wait().state == "completed"
    assert sorted(map(int, lines("all"))) == list(range(1, 1501))


def test_the_end_of_an_attempt_that_was_lost_with_its_launcher_is_kept(client, gate):
    script = f"[ $NESTOR_ATTEMPT = 2 ] && exec echo second; seq 100000; {gate.script}"
    job = client.submit(shell(f"{script}; kill -9 $PPID"), output="out")
    wait_until(lambda: logs(client, job)[0].endswith("100000\n"))
    gate.open()
    assert (job.wait().attempts, lines("out")) == (2, ["second"])
    text, notice = logs(client, job, 1)
    assert (len(text), text[-14:]) == (KEPT_BYTES, "\n99999\n100000\n")
    assert "holds a later attempt's output" in notice


def test_logs_never_show_what_another_has_written(shared):
    done, failed = (shared.submit(shell(f"echo mine; exit {n}"), output=f"{n}") for n in (0, 1))
    shared.wait(done, failed)
    with open("0", "a") as file:
        file.write("added\n")
    assert logs(shared, done) == ("mine\n", "")
    Path("0").write_text("ours\n")
    os.unlink("1")
    text, notice = logs(shared, done)
    assert (text, "has changed since" in notice) == ("", True)
    assert logs(shared, failed) == ("mine\n", "")


def test_logs_follow_a_file_and_run_does_not_repeat_it(nestor, shared, gate):
    job = shared.submit(shell(f"echo one; {gate.script}; echo two"), output="out")
    pieces = shared.logs(job, follow=True)
    assert next(pieces).data == b"one\n"
    gate.open()
    assert b"".join(each.data for each in pieces) == b"two\n"
    quiet = nestor("run", "-o", "both", "sh", "-c", "echo a; echo b >&2")
    assert (quiet.stdout, quiet.stderr, lines("both")) == ("", "", ["a", "b"])
    half = nestor("run", "-e", "err", "sh", "-c", "echo a; echo b >&2")
    assert (half.stdout, half.stderr, lines("err")) == ("a\n", "", ["b"])


def test_the_end_of_long_output_is_read_alone(nestor, shared):
    script = shell("echo first >&2; seq 2000000")
    jobs = [shared.submit(script, **options) for options in ({}, {"output": "o", "error": "e"})]
    shared.wait(*jobs)
    for job in jobs:
        shown = nestor("logs", job, "--tail", 2)
        assert (shown.stdout, shown.stderr) == ("1999999\n2000000\n", "first\n")


def test_a_file_that_cannot_be_written_fails_the_job(shared, gate):
    Path("taken").touch()
    early = shared.submit(["true"], array=2, output="taken/all")
    assert "taken/all" in shared.wait(f"{early}_1")[0].reason
    late = shared.submit(shell(f"{gate.script}; echo result"), output="log", open_mode="append")
    wait_until(lambda: os.path.exists("log"))
    os.unlink("log")
    os.mkdir("log")
    gate.open()
    status = late.wait()
    assert (status.state, "cannot write" in status.reason) == ("failed", True)
    assert late.stdout() == b"result\n"


def test_separate_jobs_that_replace_one_file_are_warned_of(shared):
    shared.submit(["true"], output="log")
    with pytest.warns(NestorWarning, match="--open-mode append"):
        shared.submit(["true"], output="./log")
    jobs = shared.submit_many([["echo", n] for n in range(20)], output="sum", open_mode="append")
    shared.wait(*jobs)
    assert sorted(map(int, lines("sum"))) == list(range(20))


def test_a_fan_out_gives_way_to_a_shared_file(shared):
    with pytest.warns(NestorWarning, match="without --fan-out"):
        job = shared.submit(["echo", "{index}"], array=9, fan_out=2, output="all")
    job.wait()
    assert sorted(map(int, lines("all"))) == list(range(1, 10))
