"""What a purge frees, and all that must go on working after it."""

import itertools
import os
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from nestor.api import RefusedError, connect, start
from nestor.api._transport.dialing import is_live
from nestor.api._transport.waiters import finish
from nestor.protocol.states import WORST_FIRST
from nestor.storage.database import open_for_writing
from nestor.storage.purge import steps
from nestor.storage.purge.purging import DirectAccess, Purge
from nestor.storage.state_dir import StateDir

MEGABYTE = 2**20
LOUD = ["head", "-c", MEGABYTE, "/dev/urandom"]
WORDS = ["true", "false", "echo"]
SECOND_FAILS = ["sh", "-c", "echo {index}; [ {index} != 2 ]"]


def used_bytes(path):
    return sum(512 * each.stat().st_blocks for each in path.rglob("*"))


def state_of(client):
    return Path(client.info()["state_dir"])


def test_space_comes_back_and_other_work_is_untouched(client, gate, tmp_path, wait_until):
    state, script = state_of(client), tmp_path / "script.sh"
    script.write_text("echo captured")
    running = client.submit(["sh", "-c", f"echo before; {gate.script}; echo after"])
    kept = client.submit(["echo", "kept"])
    doomed = [
        client.submit(LOUD, array=4),
        client.submit([script], capture_script=True, env={"BULK": "x" * 100_000}),
        client.submit(["echo", "mine"], output=tmp_path / "mine.txt"),
        client.batch(["nestor", "run", "echo", "inside"]),
        client.submit(["echo", "{index}"], array=4, fan_out=2),
    ]
    client.wait(kept, *doomed)
    wait_until(running.stdout)
    wait_until(lambda: client.resources()["free"]["core"] == 3)  # the workers have gone
    before = used_bytes(state)

    purged = client.purge(running, *doomed)

    assert purged.jobs == [job.id for job in doomed]
    assert purged.freed_bytes == pytest.approx(before - used_bytes(state), abs=100_000)
    assert used_bytes(state) < 0.25 * MEGABYTE
    assert [*(state / "scripts").iterdir(), *(state / "children").iterdir()] == []
    assert (tmp_path / "mine.txt").read_text() == "mine\n"
    assert [job.id for job in client.status(all=True)] == [running.id, kept.id]
    gate.open()
    running.wait()
    assert (running.stdout(), kept.stdout()) == (b"before\nafter\n", b"kept\n")
    again = client.submit([script], capture_script=True)
    assert int(again.id) > int(doomed[-1].id)
    assert (again.wait().state, again.stdout()) == ("completed", b"captured\n")


def test_a_fan_out_that_has_only_just_ended_goes_with_its_workers(client):
    array = client.submit(["echo", "{index}"], array=4, fan_out=2)
    array.wait()
    assert client.purge(array).jobs == [array.id]
    assert os.listdir(state_of(client) / "children") == []


def test_a_child_and_a_job_inside_it_are_purged_together(client):
    client.batch(["nestor", "submit", "true"]).wait()
    assert client.purge("1", "1/1").jobs == ["1/1", "1"]


def test_filters_choose_among_the_jobs_that_have_ended(client):
    client.wait(*client.submit_many([{"command": [word], "name": word} for word in WORDS]))
    client.submit(["true"], hold=True)
    assert client.purge(older_than="1h").jobs == []
    assert client.purge(state="failed").jobs == ["2"]
    assert client.purge(name="[!e]*", older_than=1e-6).jobs == ["1"]
    assert client.purge(1, 2, 4).jobs == []
    for jobs, filters, message in [
        ([], {}, "no job is named"),
        ([3, 9], {}, "there is no job 9"),
        (["3_1"], {}, "whole jobs"),
        ([], {"state": "pending"}, "cannot be purged"),
        ([], {"older_than": "soon"}, "not a duration"),
    ]:
        with pytest.raises(RefusedError, match=message):
            client.purge(*jobs, **filters)
    assert client.purge(all=True).jobs == ["3"]
    counts = client.counts()
    assert (counts["purged"], counts["jobs"]["failed"], counts["jobs"]["pending"]) == (3, 1, 1)


def test_the_outcome_of_a_purged_job_is_still_known(client):
    job = client.submit(["sh", "-c", "exit 7"], key="once")
    array = client.submit(SECOND_FAILS, array="1-3")
    client.wait(job, array)
    client.purge(all=True)

    status = job.wait()
    assert (status.state, status.exit_code, status.reason) == ("failed", 7, "purged")
    assert [each.state for each in client.status(array, expand=True)] == [
        *("completed", "failed", "completed")
    ]
    assert array.status().counts["completed"] == 2
    assert not job.cancel()
    for use in job.stdout, job.child, lambda: list(client.events(job)), lambda: client.retry(job):
        with pytest.raises(RefusedError, match="job 1 was purged"):
            use()
    assert client.retry(all=True) == []

    again = client.submit(["sh", "-c", "exit 7"], key="once")
    assert (again.id, again.existed) == (job.id, True)
    with pytest.raises(RefusedError, match="another request"):
        client.submit(["true"], key="once")


def test_dependents_outlive_what_they_depend_on(client, nestor):
    client.wait(client.submit(["true"]), client.submit(SECOND_FAILS, array="1-3"))
    fates = {"afterok:1": True, "afterok:2_1": True, "afternotok:2_2": True, "afterok:2_2": False}
    earlier = [client.submit(["true"], dependency=each, hold=True) for each in list(fates)[:3]]
    assert client.purge(1, 2).jobs == ["1", "2"]
    client.stop()
    nestor.resume()
    client.release(all=True)
    later = [client.submit(["true"], dependency=each) for each in fates]
    completed = [status.state == "completed" for status in client.wait(*earlier, *later)]
    assert completed == [True] * 3 + list(fates.values())
    counts = client.submit(["true"], array="1-3", dependency="aftercorr:2").wait().counts
    assert (counts["completed"], counts["cancelled"]) == (2, 1)


def test_a_replayed_command_runs_no_purged_job_again_and_fails_as_it_did(tmp_path):
    state, note = tmp_path / "state", ["sh", "-c", f"echo ran >> {tmp_path}/log"]
    with start(state_dir=state, cores=2) as client:
        client.submit_many([note, note, note, ["false"]])
    with connect(state) as client:
        assert client.purge(1, 3, 4).jobs == ["1", "3", "4"]
    with start(state_dir=state, cores=2) as client:
        jobs = client.submit_many([note, note, note, ["false"], note])
        assert [(job.id, job.existed) for job in jobs] == [(n, n != "5") for n in "12345"]
    assert (tmp_path / "log").read_text() == "ran\n" * 4
    assert client.exit_status == 1


def test_as_completed_sees_the_end_of_a_job_that_was_purged_meanwhile(client):
    first, second = client.submit(["true"]), client.submit(["true"], hold=True)
    first.wait()
    ending = client.as_completed([first, second], timeout=60)
    assert next(ending).id == first.id
    client.release(second)
    second.wait()
    client.purge(second)
    assert [status.id for status in ending] == [second.id]


class PowerCutError(Exception):
    pass


def purge_for(state, jobs, count):
    """Purges an ended instance. False if it was cut off, before the step with that number."""
    numbers = itertools.count()

    def renew():
        if next(numbers) == count:
            raise PowerCutError
        return True

    with closing(open_for_writing(state / "state.db")) as database:
        database.execute("PRAGMA synchronous = OFF")
        purge = Purge(
            StateDir(state), DirectAccess(database, renew), time.time(), is_live, live=False
        )
        try:
            finish(purge.run(jobs, WORST_FIRST, None, None))
        except PowerCutError:
            return False
    return True


def test_a_purge_that_is_cut_off_at_any_step_is_finished_by_the_next(tmp_path, monkeypatch):
    with start(state_dir=tmp_path / "whole", cores=2) as client:
        client.submit(["seq", "20000"], array=5)
        client.submit(["echo", "kept"])
        client.batch([sys.executable, "-c", ""])
    monkeypatch.setattr(steps, "ROWS_A_STEP", 3)
    for count in itertools.count():
        state = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
        was_whole = purge_for(state, ["1", "3"], count)
        with connect(state) as client:
            if client.job(1).status().reason != "purged":
                assert client.job(1).stdout().count(b"\n") == 100_000
            assert purge_for(state, ["1", "3"], None)
            assert client.job(2).stdout() == b"kept\n"
            assert {event.job for event in client.events()} == {None, "2"}
        assert used_bytes(state / "output") <= 3 * 4096
        assert os.listdir(state / "children") == []
        shutil.rmtree(state)
        if was_whole:
            break
    assert count > 15


def test_an_ended_instance_of_format_1_shrinks_too(tmp_path):
    stored = Path(__file__).parents[1] / "compatibility/states/format-1/stopped"
    state = shutil.copytree(stored, tmp_path / "state")
    with closing(sqlite3.connect(state / "state.db")) as database, database:
        database.execute("INSERT INTO blobs VALUES (x'00', zeroblob(?))", (MEGABYTE,))
    with connect(state) as client:
        active = client.status(state="pending")
        assert client.purge(all=True).freed_bytes > MEGABYTE
        assert client.status(all=True) == active
        assert client.job("14_1").stdout() == b"plain 1\n"
    assert (state / "state.db").stat().st_size < MEGABYTE / 4
    assert os.listdir(state / "children") == ["13"]
    assert len(os.listdir(state / "scripts")) == 1


def test_a_segment_goes_whole_once_no_writer_and_no_attempt_needs_it(client, nestor):
    output = state_of(client) / "output"
    client.submit(["echo", "first"]).wait()
    client.stop()
    (first,) = os.listdir(output)
    nestor.resume()
    client.submit(["echo", "second"]).wait()
    client.purge(all=True)
    (second,) = os.listdir(output)
    assert second != first
    third = client.submit(["echo", "third"])
    third.wait()
    assert third.stdout() == b"third\n"
    client.stop()
    client.purge(third)
    assert os.listdir(output) == []
