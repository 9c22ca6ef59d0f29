"""Completion: what is offered, and that each real shell takes it."""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from nestor.cli.completion import completing
from nestor.cli.group import VERBS
from nestor.cli.group import nestor as root
from support.terminal import Terminal

SHELLS = {
    "bash": (["--norc"], 'eval "$(nestor completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -uD; eval "$(nestor completion zsh)"'),
    "fish": (["--no-config"], "nestor completion fish | source"),
}


@pytest.fixture(autouse=True)
def long_timeout(monkeypatch):
    monkeypatch.setattr(completing, "TIMEOUT_SECONDS", 60)


def offered(line, replaced=None):
    kind, *lines = completing.answer(root, f"nestor {line}", replaced).split("\n")
    return [each.partition("\t")[0] for each in lines] if kind == "words" else kind


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", VERBS),
        ("--in 3 sta", ["start", "status"]),
        ("kvs fe", ["fence"]),
        ("submit --each", ["--each-line", "--each-row"]),
        ("status 1 --u", ["--uri"]),
        ("status --state c", ["completed", "cancelled"]),
        ("status --state=failed,t", ["--state=failed,timeout"]),
        ("status --state 'ru", ["running"]),
        ("start --scheduler fc", ["fcfs"]),
        ("batch --placement to", ["topology"]),
        ("scheduler set ad", ["adaptive"]),
        ("simulate --predictor e", ["exact"]),
        ("start --scheduler ./mi", "files"),
        ("resources --format g", ["graphml"]),
        ("signal US", ["USR1", "USR2"]),
        ("submit -d afterc", ["aftercorr:"]),
        ("submit --each-line ", "files"),
        ("report -o ", "files"),
        ("resume ", "folders"),
        ("--uri ", "folders"),
        ("submit -n 2 --hold ", "commands"),
        ("submit -n 2 gzip --e", "files"),
        ("submit -- -", "commands"),
        ("submit -n2 --name --each", []),
        ("status -aw --state c", ["completed", "cancelled"]),
        ("kvs incr count -1 --u", ["--uri"]),
        ("submit -n ", []),
        ("nonesuch ", []),
        ("logs ", []),
        ("--uri nowhere logs ", []),
        ("status \\", []),
    ],
)
def test_with_no_instance(tmp_path, monkeypatch, capfd, line, expected):
    monkeypatch.chdir(tmp_path)
    assert offered(line) == expected
    assert capfd.readouterr() == ("", "")


def test_jobs_are_those_that_the_verb_can_act_on(client, gate, monkeypatch, wait_until):
    client.submit(["false"], name="$(touch x)\x1b[2J\n9").wait()
    client.submit(["true"], name="plain").wait()
    client.submit(gate.command, hold=True)
    child = client.batch(["nestor", "submit", *gate.command]).child()
    wait_until(child.status)
    assert sorted(offered("logs ")) == ["1", "2", "3", "4"]
    assert offered("logs 1 ") == []
    assert offered("retry ") == ["1"]
    assert offered("purge ") == ["2", "1"]
    assert offered("cancel 3 ") == ["4", "3"]
    assert offered("signal TERM ") == offered("--in ") == ["4"]
    assert offered("wait 4/") == ["4/1"]
    assert offered("wait --in 4 ") == ["1"]
    assert offered("submit --dependency=afterok:1:3", replaced="3") == ["3"]
    assert sorted(offered("status --name ")) == ["nestor", "plain", "sh"]
    assert offered("drain ") == client.info()["nodes"]
    assert "\x1b" not in completing.answer(root, "nestor logs ")
    client.stop()
    monkeypatch.chdir("/")
    assert offered(f"--uri {client.uri} retry ") == ["1"]


def test_a_leader_that_hangs_gives_no_candidates(nestor, client):
    client.submit(["true"])
    leader = client.info()["pid"]
    os.kill(leader, signal.SIGSTOP)
    try:
        result = nestor("completion", "bash", "--line", "nestor logs ")
    finally:
        os.kill(leader, signal.SIGCONT)
    assert (result.stdout, result.stderr) == ("words\n", "")


@pytest.mark.parametrize("shell", SHELLS)
def test_in_a_real_shell(nestor, client, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    client.submit(["false"], name="a:b \\ 'c").wait()
    (nestor.cwd / "parameters.txt").touch()
    arguments, setup = SHELLS[shell]
    with contextlib.closing(Terminal()) as terminal:
        terminal.resize(200, 50)
        process = subprocess.Popen(
            [shell, *arguments, "-i"],
            env=os.environ | {"TERM": "xterm", "HOME": str(nestor.cwd)},
            preexec_fn=lambda: os.login_tty(0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device),
        )
        try:
            terminal.type(f"{setup}\n")
            for typed, completed in [
                ("undr\t--he\t", "undrain --help"),
                ("retry --state=timeout,f\t\t", "retry --state=timeout,failed 1"),
                ("submit -d afterok:\t--each-line param\t", "afterok:1 --each-line parameters.txt"),
            ]:
                # Control-A goes to the start of the line, which then prints what it has become.
                terminal.type(f"nestor {typed}\x01printf '%s,' \n")
                terminal.expect(completed.replace(" ", ",") + ",")
        finally:
            process.kill()
            process.wait()
