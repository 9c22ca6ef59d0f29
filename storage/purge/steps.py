"""The database's part in a purge, in steps so short that a live leader can commit between them.

A job is purged the moment `mark_purged` swaps its row for a short one in the table `tombstones`.
Every later step removes only what nothing refers to any more, so the next purge finishes one that
was cut off. Until then the job is also listed in the table `remains`.
"""

import sqlite3
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from nestor.protocol.arrays import Ranges
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import JobSpec, unpack_spec
from nestor.protocol.states import CANCELLED, COMPLETED, PURGED
from nestor.protocol.wire import unpack
from nestor.storage.database import get_blob, get_fact
from nestor.storage.epoch import CommandRecord
from nestor.storage.jobs.loading import ended_elements, spec_of
from nestor.storage.jobs.purged_jobs import Outcomes, find_purged, missing_job
from nestor.storage.jobs.records import as_glob
from nestor.storage.jobs.rows import add_events

JOBS_A_STEP = 1000
ELEMENTS_A_STEP = 100_000  # unless one array has more
ROWS_A_STEP = 4000
PAGES_A_STEP = 500

AttemptKey = tuple[int, int, int]  # job, position, number
Part = tuple[str, int]  # a segment, and the offset of a chain in it


class Criteria(NamedTuple):
    states: Sequence[str]
    name: str | None
    ended_before: float
    by_id: bool  # the user named each job


def _listed(ids: Sequence[int]) -> str:
    return f"({','.join(f'{job:d}' for job in ids)})"


# Choosing and marking


def check_known(database: sqlite3.Connection, jobs: Sequence[int]) -> None:
    query = " UNION ".join(
        f"SELECT id FROM {table} WHERE id IN {_listed(jobs)}" for table in ("jobs", "tombstones")
    )
    if unknown := set(jobs).difference(job for (job,) in database.execute(query)):
        raise missing_job(database, min(unknown))


def choose(
    database: sqlite3.Connection, among: Sequence[int], criteria: Criteria
) -> tuple[list[int], Sequence[int]]:
    """The first jobs that match of some ascending ids, and the ids that are left to look at."""
    some = among[:JOBS_A_STEP]
    rows = database.execute(
        f"SELECT id, size, state FROM jobs WHERE id IN {_listed(some)} AND NOT is_worker"
        " AND +ended_at <= ?1 AND (?2 IS NULL OR name GLOB ?2) ORDER BY id",
        (criteria.ended_before, as_glob(criteria.name)),
    )
    spared = set() if criteria.by_id else _still_to_replay(database, some)
    chosen: list[int] = []
    elements = 0
    for job, size, state in rows.fetchall():
        if elements >= ELEMENTS_A_STEP:
            return chosen, among[some.index(job) :]
        if state in criteria.states and job not in spared:
            chosen.append(job)
            elements += size
    return chosen, among[len(some) :]


def _still_to_replay(database: sqlite3.Connection, jobs: Sequence[int]) -> set[int]:
    """The jobs of `nestor run` whose output a COMMAND that runs again would copy out once more.

    By then the shell has emptied the file of `nestor run sort > sorted.txt`.
    """
    command = CommandRecord._make(get_fact(database, "command", CommandRecord()))
    if get_fact(database, "finished") and command.status == 0:
        return set()
    is_attached = cache(lambda spec: unpack_spec(get_blob(database, spec)).attached)
    rows = database.execute(
        f"SELECT id, spec FROM jobs WHERE id IN {_listed(jobs)} AND +command_run IS NOT NULL"
        " AND state != ?"  # such a one runs anew
        " AND EXISTS (SELECT 1 FROM attempts WHERE job = id AND position = 0 AND output NOT NULL)",
        (CANCELLED,),
    )
    return {job for job, spec in rows.fetchall() if is_attached(spec)}


def orphaned_workers(database: sqlite3.Connection) -> dict[int, bool]:
    """The unlisted jobs of arrays that are purged now, and whether each has ended.

    Those are the children that ran their elements, and the jobs that hold their replaced rows.
    """
    rows = database.execute(
        "SELECT id, ended_at IS NOT NULL FROM jobs WHERE is_worker"
        " AND id NOT IN (SELECT child FROM spans WHERE child IS NOT NULL)"
    )
    return {
        job: bool(has_ended)
        for job, has_ended in rows.fetchall()
        if find_purged(database, _array_of(spec_of(database, job)))
    }


def _array_of(spec: JobSpec) -> int:
    return (spec.child.serves if spec.child else spec.origin) or 0


def mark_purged(database: sqlite3.Connection, jobs: Sequence[int], now: float) -> list[int]:
    """Purge those of the jobs that nobody has retried since they were chosen."""
    rows = database.execute(
        f"SELECT id, spec FROM jobs WHERE id IN {_listed(jobs)} AND +ended_at IS NOT NULL"
    ).fetchall()
    if not (ids := sorted(job for job, _ in rows)):
        return []
    database.execute(
        "INSERT INTO tombstones SELECT id, name, key, fingerprint, command_run, jobs.state,"
        " jobs.started_at IS NOT NULL, exit_code, signal, submitted_at, jobs.ended_at, NULL"
        " FROM jobs LEFT JOIN attempts ON job = id AND position = 0 AND final"
        f" WHERE id IN {_listed(ids)} GROUP BY id"
    )
    indexes = {spec: unpack_spec(get_blob(database, spec)).indexes for spec in {r[1] for r in rows}}
    for job, spec in rows:
        if indexes[spec]:
            packed = _outcomes(database, job, indexes[spec]).pack()
            database.execute("UPDATE tombstones SET outcomes = ? WHERE id = ?", (packed, job))
    database.execute(f"INSERT INTO remains SELECT id FROM jobs WHERE id IN {_listed(ids)}")
    database.execute(f"DELETE FROM jobs WHERE id IN {_listed(ids)}")
    database.execute(f"DELETE FROM spans WHERE job IN {_listed(ids)}")
    detail = f"{len(ids):,} jobs from {ids[0]} to {ids[-1]}" if ids[1:] else f"job {ids[0]}"
    add_events(database, [(now, None, None, PURGED, detail)])
    return ids


def _outcomes(database: sqlite3.Connection, job: int, indexes: Ranges) -> Outcomes:
    state, size = database.execute("SELECT state, size FROM jobs WHERE id = ?", (job,)).fetchone()
    if state == COMPLETED:
        return Outcomes(indexes, {COMPLETED: IdSet.below(size)}, IdSet())
    spans = "SELECT start, stop FROM spans WHERE job = ? AND child IS NULL"
    tried = "SELECT position FROM attempts WHERE job = ? AND position >= ? AND position < ?"
    never_started = IdSet(database.execute(spans, (job,)))
    for bounds in never_started.ranges():
        for (position,) in database.execute(tried, (job, *bounds)):
            never_started.discard(position)
    return Outcomes(indexes, ended_elements(database, job), never_started)


# Sweeping up


def attempts_after(
    database: sqlite3.Connection, after: AttemptKey, jobs: Sequence[int] | None
) -> tuple[AttemptKey | None, list[Part]]:
    """The last key and the output of the next attempts, of some jobs or of all."""
    select = "SELECT job, position, number, output FROM attempts WHERE"
    later = "job > ?1" if jobs is None else f"job IN {_listed([j for j in jobs if j > after[0]])}"
    rows = database.execute(
        f"{select} job = ?1 AND (position, number) > (?2, ?3) UNION ALL {select} {later}"
        f" ORDER BY 1, 2, 3 LIMIT {ROWS_A_STEP}",
        after,
    ).fetchall()
    parts = [(part[1], part[2]) for row in rows if row[3] for part in unpack(row[3])]
    return rows[-1][:3] if rows else None, parts


def half_purged(database: sqlite3.Connection) -> list[int]:
    rows = database.execute(f"SELECT job FROM remains ORDER BY job LIMIT {JOBS_A_STEP}")
    return [job for (job,) in rows]


def delete_attempts(database: sqlite3.Connection, jobs: Sequence[int], last: AttemptKey) -> None:
    earlier = _listed([job for job in jobs if job < last[0]])
    database.execute(f"DELETE FROM attempts WHERE job IN {earlier}")
    database.execute("DELETE FROM attempts WHERE job = ? AND (position, number) <= (?, ?)", last)


def delete_events(database: sqlite3.Connection, jobs: Sequence[int]) -> bool:
    """Whether there may be more. With the last of them, the purge of the jobs is complete."""
    deleted = database.execute(
        "DELETE FROM events WHERE sequence IN"
        f" (SELECT sequence FROM events WHERE job IN {_listed(jobs)} LIMIT {ROWS_A_STEP})"
    ).rowcount
    if deleted < ROWS_A_STEP:
        database.execute(f"DELETE FROM remains WHERE job IN {_listed(jobs)}")
    return deleted == ROWS_A_STEP


def purged_among(database: sqlite3.Connection, jobs: Sequence[int]) -> list[int]:
    rows = database.execute(f"SELECT id FROM tombstones WHERE id IN {_listed(jobs)}")
    return [job for (job,) in rows]


class Needs:
    """The environments, items and scripts that jobs name. No change to a job alters those."""

    def __init__(self) -> None:
        self.digests: set[bytes | None] = set()
        self._last_job = 0
        self._last_blob = 0

    def read_more(self, database: sqlite3.Connection) -> bool:
        """Look at the next jobs; False if there were none."""
        query = f"SELECT id, spec FROM jobs WHERE id > ? ORDER BY id LIMIT {ROWS_A_STEP}"
        rows = database.execute(query, (self._last_job,)).fetchall()
        for digest in {spec for _, spec in rows}:
            spec = unpack_spec(get_blob(database, digest))
            self.digests |= {spec.environment, spec.items, spec.script}
        self._last_job = rows[-1][0] if rows else self._last_job
        return bool(rows)

    def catch_up(self, database: sqlite3.Connection) -> None:
        while self.read_more(database):
            pass

    def delete_other_blobs(self, database: sqlite3.Connection) -> bool:
        """Whether there may be more."""
        self.catch_up(database)
        rows: list[Any] = database.execute(
            "SELECT rowid, digest FROM blobs WHERE rowid > ?"
            f" AND digest NOT IN (SELECT spec FROM jobs) ORDER BY rowid LIMIT {ROWS_A_STEP}",
            (self._last_blob,),
        ).fetchall()
        unused = [row for row, digest in rows if digest not in self.digests]
        database.execute(f"DELETE FROM blobs WHERE rowid IN {_listed(unused)}")
        self._last_blob = rows[-1][0] if rows else self._last_blob
        return len(rows) == ROWS_A_STEP


def shrink(database: sqlite3.Connection) -> bool:
    """Cut some free pages off the file. Whether there may be more."""
    if not can_shrink(database):
        return False
    target = max(_free_pages(database) - PAGES_A_STEP, 0)
    while (excess := _free_pages(database) - target) > 0:
        for _ in range(excess):  # Python runs the pragma only up to its first page
            database.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return target > 0


def can_shrink(database: sqlite3.Connection) -> bool:
    """One that began in format 1 only reuses its free pages, until it is rebuilt."""
    return bool(database.execute("PRAGMA auto_vacuum").fetchone()[0])


def rebuild(database: sqlite3.Connection) -> None:
    """Not in a transaction, and not for a live leader: it takes as long as a copy."""
    database.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")


def _free_pages(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA freelist_count").fetchone()[0])
