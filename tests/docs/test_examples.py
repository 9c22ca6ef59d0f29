"""Follows each page of the manual from top to bottom, as a reader at a shell would."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.cluster import require, run_on_cluster
from support.data import REPOSITORY
from support.examples import shows, steps_of
from support.manual import PAGES, Page

TYPIST = Path(__file__).with_name("typist")
STAND_INS = Path(__file__).with_name("stand_ins")
PATIENCE_SECONDS = 150


@pytest.fixture
def follow(nestor, monkeypatch):
    """Follows a page in a directory with the stand-ins, and returns where it went wrong."""
    home, folder = nestor.cwd / "home", nestor.cwd / "steps"
    shutil.copytree(STAND_INS, home)
    for name in "examples", "deploy":
        shutil.copytree(REPOSITORY / name, home / name)
    folder.mkdir()
    monkeypatch.setenv("SHELL", str(TYPIST))
    monkeypatch.setenv("NESTOR_TEST_STEPS", str(folder))
    monkeypatch.setenv("HOME", str(home))

    def run(page):
        steps = steps_of(page.blocks())
        (folder / "next").write_text("0\n")
        for number, step in enumerate(steps):
            (folder / f"{number}.sh").write_text(f"{step.command}\n")
            (folder / f"{number}.expected").write_text(f"{step.status}\n")
        with suppress(subprocess.TimeoutExpired):  # the step that hangs is then a fault
            _type(page, home)
        faults = (_fault(step, folder / str(number)) for number, step in enumerate(steps))
        return [f"{page}:{fault}" for fault in faults if fault]

    yield run
    for database in home.rglob("state.db"):
        if "children" not in database.parts:
            nestor("--uri", database.parent, "stop", status=None)


def _type(page, home):
    if needs := re.search(r"^<!-- on a cluster, with: (.*) -->", page.text, re.MULTILINE):
        require(*needs[1].split())
        run_on_cluster(str(TYPIST), home, ssh=True, timeout=PATIENCE_SECONDS, check=False)
    else:
        subprocess.run([TYPIST], cwd=home, stdin=subprocess.DEVNULL, timeout=PATIENCE_SECONDS)


def _fault(step, stem):
    printed, status = stem.with_suffix(".printed"), stem.with_suffix(".status")
    if not printed.exists():
        return f"{step.line}: was not reached"
    text = printed.read_text(errors="replace")
    if not status.exists():
        cause = None if step.command.partition("#")[0].strip() == "exit" else "did not end"
    elif int(status.read_text()) != step.status:
        cause = f"exited with {int(status.read_text())}"
    elif step.shown is not None and not shows(step.shown, text):
        cause = "printed something else"
    else:
        cause = "printed a traceback" if "Traceback" in text and step.shown is None else None
    return cause and f"{step.line}: {cause}\n$ {step.command}\n{text}"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_examples_work(page, follow):
    if faults := follow(page):
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_a_file_of_the_repository_is_quoted_as_it_is(page):
    for block in page.blocks():
        for path in (REPOSITORY / m.removeprefix("file=") for m in block.marks if os.sep in m):
            assert not path.exists() or block.text in path.read_text()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\ntrue\nfalse | cat\n```", "3: exited with 1"),
        ("```sh\ntrue  # exits with 1\n```", "2: exited with 0"),
        ("```sh\n$SHELL\necho 'two\nlines' &&\n  false\nexit\n```", "3: exited with 1"),
        ("```sh\nexit\ntrue\n```", "3: was not reached"),
        ("```console\n$ echo 12\n1\n```", "2: printed something else"),
        ("```console\n$ echo 1\n```", "2: printed something else"),
        ("```python\nprint(1)\n```\n```text output\n2\n```", "1: printed something else"),
        ("```python\nraise SystemExit(3)\n```", "1: exited with 3"),
        ("<!-- run: false -->", "1: exited with 1"),
    ],
)
def test_a_wrong_example_is_found(follow, tmp_path, text, fault):
    (tmp_path / "page.md").write_text(text)
    assert follow(Page(tmp_path / "page.md"))[0].splitlines()[0] == f"page.md:{fault}"
