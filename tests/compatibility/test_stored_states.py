"""State directories that earlier releases wrote open whole. make_states.py says what they hold."""

import json
import re
import shutil
from pathlib import Path

import pytest

from nestor.api import NestorWarning, connect, start
from nestor.simulator import read_report, read_trace, simulate
from nestor.storage.schema import FORMAT_VERSION
from support.public_surface import ask

STATES = Path(__file__).with_name("states")
FORMATS = sorted(STATES.iterdir())
FIRST_FORMAT_WITH = {"purged": 2, "corrected": 3}
ITS_OWN_PLACE = r'("uri": "nestor://|"state_dir": ")/srv/campaign'
pytestmark = pytest.mark.parametrize("release", FORMATS, ids=lambda path: path.name)


def restore(release, name, nestor):
    if int(release.name.removeprefix("format-")) < FIRST_FORMAT_WITH.get(name, 1):
        pytest.skip(f"nothing could be {name} in {release.name}")
    return shutil.copytree(release / name, nestor.cwd / name)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def cut_to(recorded, answer):
    """The answer without the keys that later versions have added."""
    if isinstance(recorded, dict) and isinstance(answer, dict):
        return {key: cut_to(recorded[key], answer[key]) for key in recorded if key in answer}
    if isinstance(recorded, list) and isinstance(answer, list) and len(recorded) == len(answer):
        return list(map(cut_to, recorded, answer))
    return answer


def test_the_present_format_has_stored_states_too(release):
    assert int(release.name.removeprefix("format-")) <= FORMAT_VERSION
    assert STATES / f"format-{FORMAT_VERSION}" in FORMATS, "make them with make_states.py"


@pytest.mark.parametrize("name", ["stopped", "crashed", "purged", "corrected"])
def test_a_state_reads_as_it_did_for_its_release_and_is_not_changed_by_that(nestor, release, name):
    state = restore(release, name, nestor)
    before = contents(state)
    text = (release / f"{name}.json").read_text()
    answers = json.loads(re.sub(ITS_OWN_PLACE, rf"\1{nestor.cwd}", text))
    for words, recorded in answers.items():
        answer = ask(nestor.cwd, "--uri", state, *words.split(), "--json")
        assert cut_to(recorded, answer) == recorded, words
    assert contents(state) == before


def test_a_stopped_instance_is_retried_and_resumed_to_its_end(nestor, release):
    state = restore(release, "stopped", nestor)
    with connect(state) as client:
        before = {job.id: job for job in client.status(all=True)}
        past = list(client.events())
        assert {job.id: job.state for job in before.values() if job.state != "completed"} == {
            "2": "failed",
            "3": "timeout",
            "4": "cancelled",
            "5": "cancelled",
            "9": "failed",
            **dict.fromkeys(["13", "14", "15", "16", "17", "18"], "pending"),
        }
        assert set(client.retry(all=True, time_limit="1h")) >= {"2", "3", "9"}

    nestor.resume(state, "--cores", 4)
    with connect(state) as client:
        assert client.info()["scheduler"] == "conservative"
        assert client.resources()["total"]["licence"] == 2
        assert client.job(16).status().state == "pending"
        assert client.release(16) == ["16"]
        assert client.wait_all(60)

        after = {job.id: job for job in client.status(all=True)}
        assert {job.id for job in after.values() if job.state != "completed"} == {"4"}
        for untouched in "1", "4", "6", "7", "8", "12":
            assert after[untouched] == before[untouched]
        assert list(client.events())[: len(past)] == past
        assert {job: client.job(job).stdout() for job in OUTPUT} == OUTPUT
        assert after["18"].started_at >= after["14"].ended_at

        assert client.kvs.items() == {
            "bytes": b"\0\xff",
            "deep.er.record": {"a": [1, None, True]},
            "numbers.real": -1.5,
            "numbers.whole": 2**40,
            "text": "naïve ☃",
        }
        assert client.kvs.increment("numbers.whole") == 2**40 + 1
        assert client.child(13).kvs.get("inner") == "13"

        again = client.submit(["echo", "wide"], **WIDE)
        assert (again.id, again.existed) == ("17", True)
        assert int(client.submit(["true"]).id) > 18


WIDE = {"tasks": 4, "time_limit": "1h", "key": "wide", "priority": -1, "cwd": "/"}
OUTPUT = {
    "1": b"out\0\xff",
    "2": b"try 2\n",
    "3": b"slow 2\n",
    "5": b"revived\n",
    "7": b"1 one\n2 two\n",
    "9": b"".join(b"part %d\n" % index for index in range(1, 9)),
    "12/1": b"inside\n",
    "13/2": b"inner 2\n",
    "14": "plain 1\ntwo words 1\nnaïve ☃ 1\n$HOME;'\" 2\ne 1\nf 1\n".encode(),
    "15": b"".join(b"after %d\n" % index for index in range(1, 7)),
    "16": b"captured word hello\n",
    "18": b"late 1\nlate 2\nlate 3\nlate 4\n",
}


def test_a_crashed_instance_is_resumed_from_its_log(nestor, release):
    state = restore(release, "crashed", nestor)
    nestor("resume", state)
    with connect(state) as client:
        jobs = client.status(all=True)
        assert [job.state for job in jobs] == ["completed"] * 3
        assert [client.job(job).stdout() for job in jobs] == [b"done\n", b"try 2\n", b"next\n"]
        assert client.kvs.get("text") == "kept"


def test_purged_jobs_still_settle_dependencies_and_keys(nestor, release):
    state = restore(release, "purged", nestor)
    nestor.resume(state)
    with connect(state) as client:
        client.release(3)
        assert client.job(3).wait().state == "completed"
        assert client.submit(["sh", "-c", "exit 3"], key="first", cwd="/").id == "1"


def test_a_corrected_array_is_corrected_again(nestor, release):
    state = restore(release, "corrected", nestor)
    command = ["sh", "-c", 'echo "case $0"; [ $0 != bad ]', "{case}"]
    items = [{"case": case, "cores": 1 + (case == "a")} for case in "bac"]
    with start(state_dir=state, cores=2) as client:
        with pytest.warns(NestorWarning, match="1 changed or new to run, 2 kept"):
            job = client.submit(command, items=items, cores_per_task="{cores}", cwd="/")
        job.wait()
        assert (job.id, job.stdout()) == ("1", b"case b\ncase a\ncase c\n")
        assert (client.job(2).stdout(), client.job(3).stdout()) == (b"last words\n", b"case bad\n")


def test_a_state_is_replayed_and_reported(nestor, release):
    state = restore(release, "stopped", nestor)
    trace = read_trace(state)
    assert {"1", "2", "7_1", "12"} <= {job.id for job in trace.jobs}
    assert trace.skipped["run by a child; simulate its directory"].count == 8
    assert len(simulate(trace).outcomes) == len(trace.jobs)
    assert {child.id for child in read_report(state).children} == {"12", "13"}
