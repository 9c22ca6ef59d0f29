"""`nestor top`: what it shows, and how it treats the terminal."""

import contextlib
import dataclasses
import os
import re
import signal

import pytest

from nestor.api import RefusedError, connect
from nestor.cli.terminal.dashboard import draw
from nestor.cli.terminal.throughput import Throughput
from support.data import REPOSITORY
from support.terminal import Terminal

MACHINE = REPOSITORY / "examples" / "machines" / "two-switches.toml"
HOSTILE = "[bold]a\x1b[2J\n日本語"
HOME, LEAVE = "\x1b[H", "\x1b[?25h\x1b[?1049l"


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal()) as terminal:
        terminal.resize(100, 30)
        yield terminal


def frame(seen, width=200, height=None, throughput=None):
    return [line.plain for line in draw(seen, throughput or Throughput(), width, height)]


def has_line(lines, pattern):
    return any(re.search(pattern, line) for line in lines)


def test_a_busy_tree_at_every_size(nestor, gate, wait_until):
    with connect(nestor.start("--emulate", "--machine", MACHINE)) as client:
        client.submit(gate.command, name=HOSTILE, io="192MB/s", time_limit="1h")
        client.batch(["nestor", "submit", "--name", "inner", "--array", "1-3", *gate.command])
        script = f"[ {{index}} = 1 ] && exit 3; {gate.script}"
        client.submit(["sh", "-c", script], name="sweep", array="1-1000000")
        client.submit(["true"], name="held", hold=True)
        client.submit(["true"], name="wide", nodes=4)

        def is_settled(seen):
            inner = [job.child.elements["running"] for job in seen.running if job.child]
            return inner == [1] and seen.elements["failed"] and seen.elements["running"] == 4

        seen = wait_until(lambda: is_settled(seen := client.glance()) and seen)
        printed = nestor("top").stdout.splitlines()
        for pattern in (
            r"^core .* 4 of 4\b",
            r"node0 -> switch0 .* 192MB/s of 192MB/s",
            r"switch0 -> pfs .* 192MB/s of 256MB/s",
            r"switch1 -> pfs .* 0B/s of 256MB/s",
            r"^1 +\[bold\]a\\x1b\[2J\\n日本語 +1 core, 192MB/s .* on node0, limit 1h$",
            r"^2 .* 0/3; 1 of 1 core busy$",
            r"^└─ 2/1 +inner +1 core .* 0/3$",
            r"^3 +sweep +2 cores .* 1/1,000,000, .* left, 1 failed$",
            r"^4 +held +1 core .* held; `nestor release` lets it go$",
            r"^5 +wide +4 nodes .* needs ",
        ):
            assert has_line(printed, pattern), "\n".join([pattern, *printed])
        assert "\x1b" not in "".join(printed)
        assert nestor("top", "--in", 2).stdout.split()[0].endswith("/2")
        assert nestor.json("top")["running"][1]["child"]["running"][0]["id"] == "2/1"

    for width in 1, 2, 9, 30, 49, 69, 80, 109, 110, 300:
        for height in 1, 2, 3, 5, 8, 14, 15, 24, 70:
            lines = draw(seen, Throughput(), width, height)
            assert 0 < len(lines) <= height
            assert max(line.cell_len for line in lines) <= width
    small = frame(seen, 80, 12)
    assert all(has_line(small, each) for each in ("^core", "192MB/s of", "^RUNNING +1 more", "^QU"))


def test_the_queue_is_in_its_order_and_bounded(client, gate, wait_until):
    client.submit(gate.command, tasks=4)
    held = client.submit(["true"], hold=True)
    client.submit_many([["true"]] * 300)
    urgent = client.submit(["true"], priority=5)
    seen = wait_until(lambda: (seen := client.glance(3)).running and seen)
    assert [job.id for job in seen.queue] == [urgent.id, "3", "4"]
    assert has_line(frame(seen), "^QUEUE +299 more")
    assert client.glance(1000).queue[-1].id == held.id
    with pytest.raises(RefusedError, match="1 to 1,000"):
        client.glance(0)


def test_the_pace_follows_the_latest_half_minute(client, gate, wait_until):
    client.submit(gate.command, array="1-100000")
    seen = wait_until(lambda: (seen := client.glance()).running and seen)
    (array,), throughput = seen.running, Throughput()

    def after(seconds, completed):
        counts = array.counts | {"completed": completed, "pending": 99_996 - completed}
        running = [dataclasses.replace(array, counts=counts)]
        later = dataclasses.replace(seen, at=array.started_at + seconds, running=running)
        throughput.note(later)
        return later

    assert has_line(
        frame(after(10, 1000), throughput=throughput), "1,000/100,000, 100/s, 16m30s left"
    )
    for second in range(1, 41):
        after(10 + second, 1000 + 10 * second)
    assert throughput.of(array.id) == pytest.approx(10)
    after(51, 5)  # as after `retry`
    assert throughput.of(array.id) is None


def test_a_child_that_hangs_hides_nothing_else(client, wait_until):
    job = client.batch(keep_alive=True)
    leader = job.child().info()["pid"]
    wait_until(lambda: client.glance().running[0].child)
    os.kill(leader, signal.SIGSTOP)
    try:
        assert has_line(frame(client.glance()), "^1 .* a child on ")
    finally:
        os.kill(leader, signal.SIGCONT)


@pytest.mark.parametrize(
    ("ending", "status"), [("q", 0), ("\x03", -signal.SIGINT), (signal.SIGTERM, -signal.SIGTERM)]
)
def test_leaving_restores_the_terminal(nestor, terminal, ending, status):
    nestor.start()
    modes = terminal.modes()
    process = terminal.spawn(nestor, "top")
    terminal.expect("no jobs yet")
    assert terminal.modes() != modes
    terminal.type(ending) if isinstance(ending, str) else process.send_signal(ending)
    terminal.expect(LEAVE)
    assert terminal.exit_status(process) == status
    assert terminal.modes() == modes


def test_the_screen_is_left_for_a_suspension_and_drawn_again(nestor, terminal):
    nestor.start()
    modes = terminal.modes()
    process = terminal.spawn(nestor, "top")
    terminal.expect("no jobs yet")
    terminal.type("\x1a")  # with no shell to continue it, the kernel does not stop the process
    terminal.expect(LEAVE)
    terminal.expect("no jobs yet")
    terminal.type("q")
    assert terminal.exit_status(process) == 0
    assert terminal.modes() == modes


def test_a_name_is_not_markup_on_the_screen(nestor, client, terminal, gate):
    client.submit(gate.command, name="[red]a[/] :smile:")
    process = terminal.spawn(nestor, "top")
    terminal.expect("[red]a[/] :smile:")
    terminal.type("q")
    assert terminal.exit_status(process) == 0


def test_it_follows_a_resize_a_new_leader_and_the_end(nestor, client, terminal, gate):
    client.submit_many([gate.command] * 20, name="first")
    process = terminal.spawn(nestor, "top", "--interval", "0.1")
    terminal.expect("QUEUE")
    terminal.resize(40, 8)
    terminal.expect("15 more")
    terminal.expect(HOME)
    lines = re.sub(r"\x1b\[[0-9;]*[mKJ]", "", terminal.expect(HOME)).splitlines()
    assert len(lines) == 8
    assert max(map(len, lines)) == 40
    leader = client.info()["pid"]
    os.kill(leader, signal.SIGSTOP)
    try:
        terminal.expect("no answer from the leader")
    finally:
        os.kill(leader, signal.SIGKILL)
    client.submit(gate.command, name="second", priority=1)
    terminal.expect("second")
    client.stop()
    terminal.expect(LEAVE)
    terminal.expect("21 pending")
    terminal.expect("the instance has ended with work left")
    assert terminal.exit_status(process) == 0


def test_an_ended_instance_is_one_frame(nestor):
    nestor("start", "nestor", "submit", "--name", "doomed", "false", status=1)
    result = nestor("top")
    assert re.search(r"^1 +doomed .* failed: exited with status 1$", result.stdout, re.MULTILINE)
    assert result.stderr == "nestor: the instance has ended\n"
    assert "0.1s to 1h" in nestor.refusal("top", "--interval", "0")
