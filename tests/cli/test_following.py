"""status, wait, logs, events and info."""

import json
import signal

import pytest


@pytest.fixture(autouse=True)
def instance(nestor):
    return nestor.start("--cores", 2, "--grace", "1s")


def test_status_shows_each_job_with_its_reason(nestor, gate):
    nestor("submit", "--wait", "--name", "broken", "sh", "-c", "exit 3", status=3)
    nestor.await_state(nestor.submit("-n", 2, "--name", "wide", *gate.command), "running")
    nestor.submit("--name", "next", "true")
    header, *rows = nestor("status").stdout.splitlines()
    assert header.split()[:3] == ["ID", "NAME", "STATE"]
    assert [row.split()[:3] for row in rows] == [
        ["1", "broken", "failed"],
        ["2", "wide", "running"],
        ["3", "next", "pending"],
    ]
    assert "3" in rows[0].split()[-1]
    assert "core" in rows[2]
    assert [job["id"] for job in nestor.json("status", "--state", "failed,pending")] == ["1", "3"]
    assert [job["id"] for job in nestor.json("status", "--name", "w*")] == ["2"]


def test_status_says_what_it_leaves_out(nestor):
    for _ in range(12):
        nestor.submit("true")
    nestor("wait", "--all")
    assert len(nestor.json("status")) == 10
    assert "--all" in nestor("status").stderr
    assert len(nestor.json("status", "--all")) == 12


def test_names_cannot_drive_the_terminal(nestor):
    (nestor.cwd / "items").write_bytes(b"[red]\x1b[2J\xff\n")
    nestor.submit("--wait", "--each-line", "items", "--name", "\x1b]0;x\x07", "true")
    for words in ["status"], ["status", "--expand"], ["status", "--tree"], ["events"]:
        assert "\x1b" not in nestor(*words).stdout
    assert r"[red]\x1b[2J" in nestor("status", "--expand").stdout


def test_unknown_jobs_and_states_are_refused(nestor):
    for verb in "status", "wait", "logs", "events", "cancel":
        assert "99" in nestor.refusal(verb, 99), verb
    assert "12_7" in nestor.refusal("status", "twelve")
    assert "pending" in nestor.refusal("status", "--state", "asleep")


def test_exit_statuses_of_wait(nestor):
    good = nestor.submit("true")
    nestor("wait", "--all")
    bad, killed = nestor.submit("sh", "-c", "exit 9"), nestor.submit("sh", "-c", "kill -9 $$")
    assert nestor("wait", good).stderr == ""
    nestor("wait", bad, status=9)
    nestor("wait", killed, status=128 + signal.SIGKILL)
    nestor("wait", good, bad, status=1)
    assert "2 failed" in nestor("wait", "--all", status=1).stderr
    assert len(nestor.json("wait", "--all", status=1)) == 3


def test_wait_exits_with_75_if_the_instance_stops_first(nestor, gate):
    waiting = nestor.spawn("submit", "--wait", *gate.command)
    job = waiting.stdout.readline().strip()
    nestor("stop")
    assert waiting.wait() == 75
    assert "resume" in nestor("wait", job, status=75).stderr
    nestor("wait", "--all", status=75)


def test_an_interrupted_wait_leaves_the_job_alone(nestor, gate):
    waiting = nestor.spawn("submit", "--wait", *gate.command)
    job = waiting.stdout.readline().strip()
    waiting.send_signal(signal.SIGINT)
    assert (waiting.wait(), waiting.stderr.read()) == (-signal.SIGINT, "")
    gate.open()
    nestor("wait", job)


def test_logs_follow_a_job_from_before_its_start(nestor, gate):
    job = nestor.submit("--hold", "sh", "-c", f"echo early; {gate.script}; echo late")
    logs = nestor.spawn("logs", "--follow", job)
    nestor("release", job)
    assert logs.stdout.readline() == "early\n"
    assert nestor("logs", job).stdout == "early\n"
    gate.open()
    assert (logs.stdout.read(), logs.wait()) == ("late\n", 0)


def test_events_tell_a_jobs_story(nestor):
    job = nestor.submit("--hold", "true")
    following = nestor.spawn("events", "--follow", "--json", job)
    assert json.loads(following.stdout.readline())["kind"] == "submitted"
    nestor("release", job)
    live = [json.loads(line)["kind"] for line in following.stdout]
    assert live[-3:] == ["released", "started", "completed"]
    assert [event["kind"] for event in nestor.json("events", job)] == ["submitted", *live]
    assert "completed" in nestor("events").stdout


def test_an_ended_instance_can_still_be_read(nestor, instance):
    job = nestor.submit("--wait", "echo", "kept")
    assert instance in nestor("info").stdout
    live = nestor.job(job)
    nestor("stop")
    assert nestor.job(job) == live
    assert nestor("logs", job).stdout == "kept\n"
    assert "completed" in nestor("events", job).stdout
    assert nestor.json("resources")["total"]["core"] == 2
    assert "running" not in nestor("info").stdout
    assert nestor.json("scheduler", "get")["scheduler"] == "easy"
    nestor("wait", job)
    assert "already" in nestor("stop").stderr
    assert "resume" in nestor.refusal("submit", "true")
