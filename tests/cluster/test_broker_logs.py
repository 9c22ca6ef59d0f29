"""Finding out afterwards what happened to a job: `nestor events --brokers`, and `logs/`."""

import os
import signal
import sys

import pytest

from nestor.api import connect
from nestor.protocol import limits
from nestor.storage.state_dir import parse_uri
from support.nodes import Witness, follower
from support.waiting import wait_until

STUBBORN = ["sh", "-c", "trap '' TERM; touch armed; while :; do sleep 1; done"]


@pytest.fixture
def start(nestor, monkeypatch):
    """Starts emulated nodes of one core each, and gives a client."""
    monkeypatch.chdir(nestor.cwd)
    clients = []

    def start(nodes, *options):
        clients.append(connect(nestor.start("--emulate", "--cores", 1, "--nodes", nodes, *options)))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def story(nestor, *job):
    return [
        f"{event['job'] or '-'} {event['kind']} {event['detail'] or ''}".strip()
        for event in nestor.json("events", "--brokers", *job)
    ]


def assert_in_order(lines, *beginnings):
    rest = iter(lines)
    for beginning in beginnings:
        assert any(line.startswith(beginning) for line in rest), (beginning, lines)


def logs_of(client):
    return parse_uri(client.uri)[0].logs


def test_the_signals_of_a_time_limit_on_a_follower_are_told_after_the_end(nestor, start):
    client = start(2, "--grace", "0.2s")
    nestor("drain", "node0")
    nestor("submit", "--wait", "--array", "7", "-t", "1s", *STUBBORN, status=None)
    nestor("run", "true")
    nestor("stop")
    assert_in_order(
        lines := story(nestor, "1_7"),
        "1_7 started node1",
        "1_7 signal-sent node1: attempt 1: SIGTERM (reached its time limit of 1s)",
        "1_7 signal-sent node1: attempt 1: SIGKILL",
        "1_7 timeout",
    )
    assert not any(line.startswith(("2 ", "- instance-started")) for line in lines)
    assert (logs_of(client) / "node-node1.log").read_text().count(" node1 job=1_7 ") == 2
    assert_in_order(story(nestor), "- instance-started", "1_7 signal-sent", "2 completed")
    assert "leave out" in nestor.refusal("events", "--brokers", "--follow")


def test_each_loss_that_an_attempt_suffers_is_told(nestor, start, gate):
    client, witness = start(3, "--lease", "2s"), Witness(gate)
    nestor("drain", "node0,node2")
    job = client.submit(witness.command)

    def await_attempt(number):
        witness.await_starts(number)
        wait_until(lambda: job.status().attempts == number)

    await_attempt(1)
    broker = follower("node1")
    (launcher,) = broker.children()
    launcher.kill()
    await_attempt(2)
    nestor("undrain", "node0")
    broker.suspend()
    try:
        await_attempt(3)
    finally:
        nestor("drain", "node1")
        broker.resume()
    wait_until(lambda: any("lease-expired" in line for line in story(nestor, job.id)))
    os.kill(client.info()["pid"], signal.SIGKILL)
    await_attempt(4)
    gate.open()
    job.wait()
    assert_in_order(
        lines := story(nestor, job.id),
        "1 started node1",
        "- launcher-lost node1: killed by SIGKILL",
        "1 requeued the launcher on node1 died",
        "1 started node1",
        "- lease-expired node1",
        "1 signal-sent node1: attempt 2: SIGKILL (node1 lost contact with the leader)",
        "- node-lost node1",
        "1 started node0",
        "1 signal-sent node0: attempt 3: SIGKILL, as the node's broker has ended",
        "1 started node0",
        "1 completed",
    )
    assert_in_order(lines, "- node-silent", "- leader-lost node0: killed by SIGKILL", "- leader-re")


def test_an_attempt_that_outlives_its_leader_started_once(nestor, start, gate):
    client = start(2, "--lease", "10m")
    client.drain("node0")
    job = client.submit(gate.command)
    wait_until(lambda: job.status().attempts)
    os.kill(client.info()["pid"], signal.SIGKILL)
    wait_until(lambda: (info := client.info())["epoch"] == 2 and info["state"] == "running")
    gate.open()
    job.wait()
    lines = story(nestor, job.id)
    assert_in_order(lines, "- contact-lost node1", "- contact-regained node1", "1 completed")
    assert lines.count("1 started node1") == 1


def test_an_element_is_followed_into_the_worker_that_ran_it(nestor, client):
    nestor("submit", "--wait", "--array", "1-4", "--fan-out", "2", "./missing", status=1)
    assert_in_order(story(nestor, "1_3"), "1_3 started", "1_3 spawn-failed", "1_3 failed")
    assert not any(line.startswith("1_2") for line in story(nestor, "1_3"))


def test_an_ordinary_run_writes_nothing(nestor, start):
    client = start(2)
    client.submit(["sh", "-c", "exit $((NESTOR_ARRAY_INDEX % 2))"], array=4).wait()
    nestor("stop")
    assert [path.name for path in logs_of(client).iterdir()] == ["supervisor.log"]


def test_a_user_cannot_forge_a_line(nestor, client):
    forged = b"\n2030-01-01T00:00:00.000000Z node9 job=1 node-lost \xff\x1b[2J"
    nestor("submit", "true")
    nestor("submit", "--wait", "--env", b"NESTOR_ARRAY_INDEX=" + forged, b"x" + forged, status=127)
    (path,) = logs_of(client).glob("node-*")
    (line,) = path.read_text().splitlines()
    assert line.isprintable()
    assert line.split()[2:4] == ["job=2", "spawn-failed"]
    assert not any("node9" in line for line in story(nestor, 1))


def test_what_a_plugin_and_a_detached_command_print_is_bounded(nestor):
    (nestor.cwd / "chatty.py").write_text(
        "from nestor.scheduler_plugins.schedulers.easy import Easy\n"
        "class Chatty(Easy): pass\n"
        "print(('x' * 999 + '\\n') * 4000 + 'that is all', flush=True)\n"
    )
    shout = f"print(('y' * 1999 + '\\n') * {limits.COMMAND_LOG_BYTES // 1900} + 'the end')"
    uri = nestor.start("--scheduler", "chatty.py:Chatty", "--", sys.executable, "-c", shout)
    logs = parse_uri(uri)[0].logs
    wait_until(lambda: (logs / "supervisor.log.1").exists() and (logs / "supervisor.log").exists())
    wait_until(lambda: (logs / "supervisor.log").read_text().endswith("the end\n"))
    nestor("stop", status=None)
    assert (logs / "leader.log").read_text().endswith(" job=- printed that is all\n")
    sizes = {path.name: path.stat().st_size for path in logs.iterdir()}
    assert sizes.keys() == {"leader.log", "leader.log.1", "supervisor.log", "supervisor.log.1"}
    assert sizes["leader.log"] <= sizes["leader.log.1"] <= limits.LOG_FILE_BYTES
    assert sizes["supervisor.log.1"] <= limits.COMMAND_LOG_BYTES


def test_the_files_of_nodes_that_left_long_ago_make_way(nestor):
    logs = nestor.cwd / "state" / "logs"
    logs.mkdir(parents=True)
    kept = limits.LOG_DIRECTORY_BYTES // limits.LOG_FILE_BYTES
    for age in range(kept + 10):
        with open(path := logs / f"node-{age}.log", "wb") as file:
            file.truncate(limits.LOG_FILE_BYTES)
        os.utime(path, (10**9 - age, 10**9 - age))
    nestor.start("--state-dir", "state")
    latest = {f"node-{age}.log" for age in range(kept - 1)}  # the new files take some room
    wait_until(lambda: {path.name for path in logs.glob("node-*")} == latest)
