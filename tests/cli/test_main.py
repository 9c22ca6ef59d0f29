"""Help, refusals and the manners of a Unix command."""

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

from nestor import __version__
from nestor.cli.group import VERBS
from nestor.cli.group import nestor as group

ROOT = Path(__file__).resolve().parents[2]


def command_of(verb):
    return group.get_command(click.Context(group), verb)


def test_help_lists_every_verb(nestor):
    text = nestor("--help").stdout
    assert [verb for verb in VERBS if not re.search(rf"^  {verb} +\w", text, re.M)] == []
    assert nestor().stdout == text
    assert nestor("--version").stdout == f"nestor {__version__}\n"


@pytest.mark.parametrize("verb", VERBS)
def test_the_examples_in_a_verbs_help_use_options_that_it_has(verb):
    command = command_of(verb)
    examples = re.findall(rf"nestor {verb}\b([^|<>)'\n]*)", command.help.partition("Example")[2])
    assert examples
    for example in examples:
        context = click.Context(command)
        command.make_parser(context).parse_args(shlex.split(example.rstrip("\\")))


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_is_documented(verb):
    assert f"`{verb}" in (ROOT / "docs" / "commands.md").read_text()


@pytest.mark.parametrize("verb", ["start", "submit", "batch"])
def test_every_option_is_documented(verb):
    page = (ROOT / "docs" / "commands.md").read_text()
    names = [name for option in command_of(verb).params for name in option.opts if "--" in name]
    assert [name for name in names if not re.search(rf"{name}[ `]", page)] == []


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("sumbit true", "try `submit`"),
        ("--bogus", "--bogus"),
        ("submit --taks 2 true", "--tasks"),
        ("submit -n many true", "'many'"),
        ("submit -n", "requires an argument"),
        ("submit", "missing COMMAND"),
        ("logs", "nestor logs --help"),
        ("scheduler", "nestor scheduler --help"),
        ("scheduler set", "name a scheduler"),
        ("wait 1 --all", "not both"),
        ("resources --format png", "graphml"),
        ("submit true", "nestor start"),
        ("status", "nestor start"),
        ("resume", "nestor start"),
        ("--uri nowhere status", "nowhere"),
        ("resume nowhere", "nowhere"),
        ("--uri nowhere start true", "--state-dir"),
        ("start --cores 0 true", "cores"),
        ("start --scheduler nonesuch true", "nonesuch"),
        ("start --detach --scheduler nonesuch", "nonesuch"),
        ("start --machine missing.toml true", "missing.toml"),
        ("start --resource licence true", "licence"),
        ("start --io fast true", "fast"),
        ("start --state-dir /dev/null/state true", "/dev/null"),
    ],
)
def test_a_refusal_is_one_line(nestor, words, expected):
    assert expected in nestor.refusal(*words.split())


def test_a_refusal_cannot_drive_the_terminal(nestor):
    assert "\x1b" not in nestor.refusal("--uri", "a\x1b[2J\nb", "status")


def test_a_closed_pipe_ends_the_command_silently(nestor):
    nestor.start()
    job = nestor.submit("--wait", "seq", 500_000)
    logs = nestor.spawn("logs", job)
    assert logs.stdout.readline() == "1\n"
    logs.stdout.close()
    assert (logs.wait(), logs.stderr.read()) == (-signal.SIGPIPE, "")


def test_a_full_stdout_is_one_line(nestor):
    with open("/dev/full", "w") as full:
        process = nestor.spawn("scheduler", "list", stdout=full)
    assert process.wait() == 2
    assert re.fullmatch(r"nestor: .*No space left.*\n", process.stderr.read())


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-"])
def test_a_standard_stream_may_be_closed(nestor, closing):
    inner = f"nestor run sh -c 'cat; echo out; echo err >&2' {closing} && nestor status {closing}"
    nestor("start", "sh", "-c", inner)
    script = f"nestor start nestor submit true {closing}"
    subprocess.run(script, shell=True, cwd=nestor.cwd, check=True)


@pytest.mark.parametrize("words", [["submit", "true"], ["status", "--json"]])
def test_frequent_commands_import_nothing_slow(nestor, words):
    nestor.start()
    traced = [sys.executable, "-X", "importtime", "-m", "nestor", *words]
    result = subprocess.run(traced, cwd=nestor.cwd, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"asyncio", "networkx", "pydantic", "rich", "sqlite3", "yaml", "zmq"}
    assert not imported & {"nestor.protocol.replies", "nestor.api.kvs"}
