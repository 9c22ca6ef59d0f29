"""A state directory that is full, cut off or damaged."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support.cluster import require, unavailable
from support.command import Nestor
from support.leaks import marked_processes
from support.waiting import PATIENCE_SECONDS, wait_until


@pytest.fixture
def on_small_disk(tmp_path):
    """The command in a mount namespace where ./disk has 4 MiB, and the way to that disk."""
    require("unshare", "nsenter")
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=4m tmpfs disk && echo mounted && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", script], cwd=tmp_path, **pipes
    ) as keeper:
        if not keeper.stdout.readline():
            unavailable("needs root, to mount a small file system")
        nestor = Nestor(tmp_path, wrapper=["nsenter", "--target", keeper.pid, "--mount", "--wd"])
        yield nestor, Path(f"/proc/{keeper.pid}/cwd/disk")
        nestor.close()


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(8 * 2**20))


def test_a_full_disk_acknowledges_nothing_unsaved(on_small_disk, monkeypatch):
    nestor, disk = on_small_disk
    monkeypatch.setenv("NESTOR_URI", nestor.start("--state-dir", "disk/state"))
    acknowledged = [nestor.submit("--hold", "true")]
    fill(disk)
    while not (result := nestor("submit", "--hold", "echo", "x" * 50_000, status=None)).returncode:
        acknowledged.append(result.stdout.strip())
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert "full" in result.stderr or "space" in result.stderr

    (disk / "ballast").unlink()
    nestor("stop")
    nestor.resume()
    nestor("release", *acknowledged)
    nestor("wait", *acknowledged)


def test_starting_on_a_full_disk_is_refused(on_small_disk):
    nestor, disk = on_small_disk
    fill(disk)
    for options in [], ["--detach"]:
        message = nestor.refusal("start", *options, "--state-dir", "disk/state", "true")
        assert "full" in message or "space" in message
    (disk / "ballast").unlink()
    nestor("start", "--state-dir", "disk/state", "nestor", "run", "true")


def test_a_leader_that_is_restarted_on_a_full_disk_waits_for_room(on_small_disk, gate):
    nestor, disk = on_small_disk
    start = nestor.spawn("start", "--state-dir", "disk/state", "nestor", "submit", *gate.command)
    start.stdout.readline()
    leader = nestor.json("--uri", "disk/state", "info")["pid"]
    fill(disk)
    os.kill(leader, signal.SIGKILL)
    assert re.search("paused.*(full|space)", start.stderr.readline())
    gate.open()
    (disk / "ballast").unlink()
    assert start.wait() == 0


def test_a_child_that_starts_on_a_full_disk_waits_for_room(on_small_disk):
    nestor, disk = on_small_disk
    nestor.start()
    Path(nestor.json("info")["state_dir"], "children").symlink_to(nestor.cwd / "disk")
    fill(disk)
    job = nestor("batch", "nestor", "run", "true").stdout.strip()
    wait_until((disk / job / "owner").exists)
    wait_until(lambda: list((disk / job / "owner").iterdir()))  # it has tried to write
    (disk / "ballast").unlink()
    nestor("wait", job)


def test_a_child_gets_its_answer_once_its_parent_has_room_again(on_small_disk, monkeypatch):
    nestor, disk = on_small_disk
    monkeypatch.setenv("NESTOR_URI", nestor.start("--state-dir", "disk/state", "--cores", 2))
    (nestor.cwd / "roomy").mkdir()
    (disk / "state" / "children").symlink_to(nestor.cwd / "roomy")
    job = nestor("batch", "--keep-alive").stdout.strip()
    nestor("--in", job, "run", "true")
    fill(disk)
    grow = nestor.spawn("--in", job, "grow", "-n", 99)
    wait_until(lambda: nestor.json("info")["health"])
    (disk / "ballast").unlink()
    assert grow.wait(PATIENCE_SECONDS) == 1


def test_output_that_fills_the_disk_is_cut_and_says_so(on_small_disk, monkeypatch):
    nestor, disk = on_small_disk
    (disk / "ballast").write_bytes(bytes(2**20))
    monkeypatch.setenv("NESTOR_URI", nestor.start("--state-dir", "disk/state"))
    waiting = nestor.spawn("submit", "--wait", "head", "-c", "20M", "/dev/zero")
    assert re.search("full|space", waiting.stderr.readline())
    assert re.search("full|space", nestor("status").stderr)
    (disk / "ballast").unlink()
    waiting.wait()
    assert "cut" in nestor("logs", 1).stderr


def test_start_says_why_it_has_paused(on_small_disk, gate):
    nestor, disk = on_small_disk
    start = nestor.spawn("start", "--state-dir", "disk/state", "nestor", "submit", *gate.command)
    start.stdout.readline()
    fill(disk)
    gate.open()
    assert re.search("full|space", start.stderr.readline())
    (disk / "ballast").unlink()
    assert start.wait() == 0


def test_removing_the_state_directory_ends_the_instance(nestor):
    script = "nestor submit sleep 1000; mv state gone; sleep 1000"
    result = nestor("start", "--state-dir", "state", "sh", "-c", script, status=2)
    assert "removed" in result.stderr


def test_damaged_settings_are_named(nestor):
    nestor("start", "--state-dir", "state", "true")
    (settings := nestor.cwd / "state" / "settings").write_text("junk")
    assert str(settings) in nestor.refusal("resume", "state")
    settings.unlink()
    nestor("resume", "state")


def crash_after_five_jobs(nestor, wait_until):
    nestor.start("--state-dir", "state")
    for _ in range(5):
        nestor("--uri", "state", "submit", "--hold", "true")
    for number in signal.SIGSTOP, signal.SIGKILL:
        for process in marked_processes():
            process.send_signal(number)
    wait_until(lambda: not marked_processes())


@pytest.mark.parametrize("zeroed", [False, True])
def test_what_is_intact_of_the_log_is_recovered(nestor, wait_until, zeroed):
    crash_after_five_jobs(nestor, wait_until)
    log = nestor.cwd / "state" / "state.db-wal"
    intact = log.read_bytes()[:-3000]
    log.write_bytes(intact + bytes(3000 * zeroed))
    nestor.resume("state")
    nestor("--uri", "state", "release", "--all")
    assert [job["id"] for job in nestor.json("--uri", "state", "wait")][:4] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"garbage" * 1000,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["replaced", "truncated", "overwritten"],
)
def test_a_damaged_database_is_reported_and_left_untouched(nestor, damage):
    nestor("start", "--state-dir", "state", "nestor", "submit", "true")
    database = nestor.cwd / "state" / "state.db"
    database.write_bytes(damaged := damage(database.read_bytes()))
    for words in "resume state", "start --state-dir state true", "--uri state status":
        assert "state.db" in nestor.refusal(*words.split())
    assert database.read_bytes() == damaged


def test_lost_output_is_announced(nestor):
    nestor("start", "--state-dir", "state", "nestor", "submit", "seq", 100_000)
    for segment in (nestor.cwd / "state" / "output").iterdir():
        os.truncate(segment, segment.stat().st_size // 2)
    result = nestor("--uri", "state", "logs", 1)
    assert result.stdout.startswith("1\n2\n")
    assert result.stderr.count("\n") == 1


def test_what_the_brokers_saw_while_the_disk_was_full_is_logged_later(on_small_disk, monkeypatch):
    nestor, disk = on_small_disk
    monkeypatch.setenv("NESTOR_URI", nestor.start("--state-dir", "disk/state", "--lease", "5s"))
    job = nestor.submit("-t", "2s", "sleep", "1000")
    nestor.await_state(job, "running")
    fill(disk)
    wait_until(lambda: nestor("submit", "--hold", "echo", "x" * 50_000, status=None).returncode)
    wait_until(lambda: not any(each.name() == "sleep" for each in marked_processes()))
    (disk / "ballast").unlink()
    nestor.await_state(job, "timeout")
    expected = {"storage-failed", "signal-sent", "storage-recovered"}
    wait_until(lambda: expected <= {e["kind"] for e in nestor.json("events", "--brokers")})


def test_an_executor_works_on_with_the_workers_that_it_has(on_small_disk):
    nestor, _ = on_small_disk
    program = """if True:
    import contextlib, os, pathlib
    from nestor.api import Executor, StorageError, connect

    client, ballast = connect(), pathlib.Path("disk/ballast")
    with Executor(client, idle_timeout=600) as pool:
        only = pool.submit(os.getpid).result()
        with contextlib.suppress(OSError):
            ballast.write_bytes(bytes(8 * 2**20))
        with contextlib.suppress(StorageError):
            while True:
                client.kvs.put("filler", os.urandom(1000))
        print(set(pool.map(lambda _: os.getpid(), range(2000))) == {only})
        ballast.unlink()
    """
    result = nestor("start", "--cores", 4, "--state-dir", "disk/state", "python", "-c", program)
    assert result.stdout == "True\n"


def test_purge_makes_room_on_a_full_disk(on_small_disk, monkeypatch):
    nestor, disk = on_small_disk
    monkeypatch.setenv("NESTOR_URI", nestor.start("--state-dir", "disk/state"))
    nestor.submit("--wait", "head", "-c", "1M", "/dev/zero")
    fill(disk)
    nestor("submit", "echo", "x" * 50_000, status=2)
    assert nestor.json("purge", "--all")["jobs"] == ["1"]
    nestor("run", "echo", "x" * 50_000)
