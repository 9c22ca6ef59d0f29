"""The command at a terminal: what it draws, and interactive shells."""

import contextlib

import pytest

from support.terminal import PROMPT, Terminal

CONTROL_C = "\x03"


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal()) as terminal:
        yield terminal


@pytest.mark.parametrize(
    ("words", "drawn"),
    [("wait 1", "1 running"), ("wait --all", "1/2"), ("status --watch", "STATE")],
)
def test_progress_is_drawn(nestor, terminal, gate, words, drawn):
    nestor.start("--cores", 2)
    nestor.submit("--array", "1-2", "sh", "-c", f"[ {{index}} = 1 ] || {gate.script}")
    process = terminal.spawn(nestor, *words.split())
    terminal.expect(drawn)
    gate.open()
    assert terminal.exit_status(process) == 0


@pytest.mark.parametrize("verb", ["start", "alloc"])
def test_control_c_in_the_shell_ends_only_what_runs_in_it(nestor, terminal, verb):
    if verb == "alloc":
        nestor.start()
    process = terminal.spawn(nestor, verb, "--ignore-failures")
    terminal.type("nestor run sh -c 'echo $((6 * 7)); exec sleep 1000'\n")
    terminal.expect("42\r\n")
    terminal.type(CONTROL_C)
    terminal.expect("SIGINT")
    terminal.expect(PROMPT)
    terminal.type("nestor run expr 6 + 7 </dev/null; exit 5\n")
    terminal.expect("13\r\n")
    assert terminal.exit_status(process) == 5


@pytest.mark.parametrize("verb", ["start", "alloc"])
def test_the_shell_ends_with_its_instance(nestor, terminal, verb):
    if verb == "alloc":
        nestor.start()
    process = terminal.spawn(nestor, verb)
    terminal.type("expr 6 + 7\n")
    terminal.expect("13\r\n")
    nestor("stop")
    assert terminal.exit_status(process) != 0
