"""The upgrade from format 1, and the totals that format 2 keeps."""

import random
import sqlite3
from contextlib import closing

import pytest

from nestor.protocol.errors import StorageError
from nestor.protocol.idset import IdSet
from nestor.protocol.states import STATES, WORST_FIRST
from nestor.storage import schema
from nestor.storage.database import open_for_reading, open_for_writing
from nestor.storage.jobs import loading, totals
from nestor.storage.jobs.purged_jobs import find_purged
from nestor.storage.totals_schema import FROM_SCRATCH

ADD_JOB = "INSERT INTO jobs (spec, size, name, submitted_at, argv, is_worker) VALUES (0,?,0,0,0,?)"


@pytest.fixture
def format_1(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "state.db", isolation_level=None)) as database:
        database.executescript(
            f"PRAGMA journal_mode = WAL; BEGIN; {schema.FORMAT_1} PRAGMA user_version = 1;"
            f"PRAGMA application_id = {schema.APPLICATION_ID}; COMMIT"
        )
        database.executemany(ADD_JOB, [(5, False), (1, False), (1, True)])
        database.execute("UPDATE jobs SET state = 'failed', failed = 2, completed = 3 WHERE id = 1")
    return path


def check_totals(database):
    found = totals.read_totals(database)
    none = dict.fromkeys(STATES, 0)
    assert found.jobs == none | {"pending": 1, "failed": 1}
    assert found.elements == none | {"pending": 1, "failed": 2, "completed": 3}
    assert (found.with_failures, found.purged) == (1, 0)
    assert find_purged(database, 1) is None


def test_reading_format_1_leaves_it_as_it_is(format_1):
    before = format_1.read_bytes()
    with closing(open_for_reading(format_1)) as database:
        check_totals(database)
    assert format_1.read_bytes() == before


def test_writing_upgrades_format_1(format_1):
    for _ in range(2):
        with closing(open_for_writing(format_1)) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (schema.FORMAT_VERSION,)
            check_totals(database)


def test_an_upgrade_that_is_cut_off_leaves_format_1(format_1, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(schema.UPGRADES, 1, schema.UPGRADES[1] + "SELECT the_power_fails();")
        with pytest.raises(StorageError):
            open_for_writing(format_1)
    with closing(open_for_reading(format_1)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
    with closing(open_for_writing(format_1)) as database:
        check_totals(database)


def test_the_totals_follow_every_change(tmp_path):
    choose = random.Random(1)
    with closing(open_for_writing(tmp_path / "state.db")) as database:
        database.execute("BEGIN")
        for _ in range(300):
            database.execute(ADD_JOB, (choose.randint(10, 20), choose.random() < 0.2))
            database.execute(
                f"UPDATE jobs SET state = ?, {choose.choice(STATES[1:])} = ? WHERE id % 7 = ?",
                (choose.choice(STATES), choose.randint(0, 2), choose.randrange(7)),
            )
        kept = database.execute("SELECT * FROM totals").fetchall()
        assert kept == database.execute(FROM_SCRATCH).fetchall()


@pytest.mark.parametrize("share_of_odd", [0, 0.02, 0.7])
def test_ended_elements_are_found_across_blocks_and_gaps(tmp_path, monkeypatch, share_of_odd):
    monkeypatch.setattr(loading, "_BLOCK", 64)
    monkeypatch.setattr(loading, "_SMALL_BLOCK", 8)
    choose = random.Random(2)
    odd = [None, "running", *WORST_FIRST]
    states = [
        choose.choice(odd) if choose.random() < share_of_odd else "failed" for _ in range(500)
    ]
    with closing(open_for_writing(tmp_path / "state.db")) as database:
        database.execute("BEGIN")
        database.executemany(
            "INSERT INTO attempts (job, position, number, final, failures, losses, state, nodes)"
            " VALUES (1, ?, 1, ?, 0, 0, ?, '')",
            [(at, state != "running", state) for at, state in enumerate(states) if state],
        )
        assert loading.ended_elements(database, 1, 7) == {
            state: IdSet.of(at for at in range(7, 500) if states[at] == state)
            for state in set(states[7:]) & set(WORST_FIRST)
        }
