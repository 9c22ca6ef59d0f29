"""Reading jobs back from the database, with all that the core needs to take them in."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from nestor.protocol.arrays import Indexes, Ranges
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import format_id
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import Dependency, JobSpec, unpack_spec
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, INTERRUPTED, PENDING, TIMEOUT
from nestor.storage.database import get_blob
from nestor.storage.jobs.purged_jobs import PurgedJob, find_purged, missing_job

CUT_OFF = "its leader ended"
_BLOCK, _SMALL_BLOCK = 4096, 64  # positions


class Tries(NamedTuple):
    """What an element has been through."""

    number: int  # of its latest attempt
    failures: int
    losses: int
    concluded: bool = True  # False if that attempt may still be running on some node


class StoredProgress(NamedTuple):
    unfinished: IdSet
    tries: dict[int, Tries]
    counts: dict[str, int]
    started_at: float | None
    cpu_seconds: float
    max_rss_bytes: int | None
    revived: dict[str, IdSet]  # by a retry, from each state


class StoredJob(NamedTuple):
    id: int
    spec: bytes  # its digest
    argv: bytes
    submitted_at: float
    held: bool = False
    progress: StoredProgress | None = None  # None if nothing has happened to it


class Standing(NamedTuple):
    """How far the target of a dependency has come."""

    state: str
    started: bool
    indexes: Ranges = ()  # for `aftercorr`,
    elements: dict[str, IdSet] = {}  # with the positions that have ended in each state  # noqa: RUF012


_NO_ELEMENT = Standing(CANCELLED, started=False)  # a correction may have removed it


@dataclass
class Intake:
    jobs: list[StoredJob] = field(default_factory=list)
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    standings: dict[Dependency, Standing] = field(default_factory=dict)

    def add_needs(self, database: sqlite3.Connection, others: Iterable[StoredJob] = ()) -> "Intake":
        """Look up the blobs that the jobs and some `others` name, and what they depend on."""
        for digest in {job.spec for job in chain(self.jobs, others)}:
            spec = unpack_spec(self._blob(database, digest))
            self._blob(database, spec.environment)
            if spec.items:
                self._blob(database, spec.items)
            for dependency in spec.dependencies:
                if dependency not in self.standings:
                    self.standings[dependency] = standing(database, dependency)
        return self

    def check_dependencies(self) -> None:
        for (kind, job, index), known in self.standings.items():
            if known is _NO_ELEMENT:
                raise RefusedError(
                    f"the dependency {kind}:{format_id(job, index)} names no element"
                )

    def _blob(self, database: sqlite3.Connection, digest: bytes) -> bytes:
        if digest not in self.blobs:
            self.blobs[digest] = get_blob(database, digest)
        return self.blobs[digest]


def cut_off_running(database: sqlite3.Connection, now: float) -> None:
    """What a new leader does first. Attempts that turn out to live on are written again."""
    database.execute(
        "UPDATE attempts INDEXED BY open_attempts SET state = ?, reason = ?,"
        " ended_at = max(?, started_at) WHERE NOT final AND state = 'running'",
        (INTERRUPTED, CUT_OFF, now),
    )
    database.execute("UPDATE jobs SET state = 'pending', running = 0 WHERE state = 'running'")


def load_active(database: sqlite3.Connection) -> Intake:
    intake = Intake()
    rows = database.execute(
        "SELECT id, spec, argv, submitted_at, held, started_at IS NOT NULL OR cancelled"
        " OR EXISTS (SELECT 1 FROM spans WHERE job = id)"
        " FROM jobs WHERE ended_at IS NULL ORDER BY id"
    )
    for job, spec, argv, submitted_at, held, touched in rows.fetchall():
        progress = load_progress(database, job, {}) if touched else None
        intake.jobs.append(StoredJob(job, spec, argv, submitted_at, bool(held), progress))
    return intake.add_needs(database)


def load_progress(
    database: sqlite3.Connection, job: int, revived: dict[str, IdSet]
) -> StoredProgress:
    size, frontier, completed, failed, timeout, started_at, cpu_seconds, max_rss = database.execute(
        "SELECT size, frontier, completed, failed, timeout, started_at, cpu_seconds, max_rss_bytes"
        " FROM jobs WHERE id = ?",
        (job,),
    ).fetchone()
    unfinished = IdSet([(frontier, size)])
    for ended in ended_elements(database, job, frontier).values():
        unfinished.subtract(ended)
    attempts = database.execute(
        "SELECT position, number, failures, losses, reason IS NOT ? FROM attempts"
        " INDEXED BY open_attempts WHERE job = ? AND NOT final ORDER BY number",
        (CUT_OFF, job),
    )
    tries = {row[0]: Tries._make(row[1:]) for row in attempts if row[0] in unfinished}
    # Elements that were being killed for a cancellation are not in the row's count yet.
    cancelled = size - len(unfinished) - completed - failed - timeout
    counts = {COMPLETED: completed, FAILED: failed, TIMEOUT: timeout, CANCELLED: cancelled}
    return StoredProgress(unfinished, tries, counts, started_at, cpu_seconds, max_rss, revived)


def ended_elements(database: sqlite3.Connection, job: int, start: int = 0) -> dict[str, IdSet]:
    """The positions that have ended, by state: all from `start` on, and perhaps some before."""
    ended: defaultdict[str, IdSet] = defaultdict(IdSet)
    final = "FROM attempts WHERE job = ?1 AND final AND position >= ?2"
    first = f"SELECT position, state {final} ORDER BY position LIMIT 1"
    summary = f"SELECT count(*), max(position) + 1, sum(state != ?4) {final} AND position < ?3"
    exceptions = f"SELECT position, state {final} AND position < ?3 AND state IS NOT ?4"
    high, size = start, _BLOCK
    # Neighbours mostly end alike, so a block is counted, and only what stands out is read.
    while row := database.execute(first, (job, high)).fetchone():
        low, usual = row
        count, high, odd = database.execute(summary, (job, low, low + size, usual)).fetchone()
        has_gaps = count < high - low
        if has_gaps and size > _SMALL_BLOCK:  # all of such a block is read, so close in on the gap
            high, size = low, size // 8
            continue
        size = size if has_gaps else min(2 * size, _BLOCK)
        rest = IdSet() if has_gaps else IdSet([(low, high)])
        if has_gaps or odd:
            block = (job, low, high, None if has_gaps else usual)
            for position, state in database.execute(exceptions, block).fetchall():
                rest.discard(position)
                ended[state].add(position)
        ended[usual].update(rest)
    spans = "SELECT state, start, stop FROM spans WHERE job = ? AND stop > ?"
    for state, low, high in database.execute(spans, (job, start)):
        ended[state].add_range(low, high)
    return dict(ended)


def spec_of(database: sqlite3.Connection, job: int) -> JobSpec:
    row = database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
    if row is None:
        raise missing_job(database, job)
    return unpack_spec(get_blob(database, row[0]))


def indexes_of(database: sqlite3.Connection, job: int) -> Ranges:
    """Of a job that may have been purged."""
    purged = find_purged(database, job)
    return purged.outcomes.indexes if purged else spec_of(database, job).indexes


def standing(database: sqlite3.Connection, dependency: Dependency) -> Standing:
    kind, job, index = dependency
    row = database.execute("SELECT state, started_at FROM jobs WHERE id = ?", (job,)).fetchone()
    if row is None:
        if purged := find_purged(database, job):
            return _last_standing(purged, dependency)
        raise RefusedError(f"the dependency {kind}:{job} names no job of this instance")
    if kind == "aftercorr":
        indexes = spec_of(database, job).indexes
        return Standing(row[0], row[1] is not None, indexes, ended_elements(database, job))
    if index is None:
        return Standing(row[0], row[1] is not None)
    if (position := Indexes(spec_of(database, job).indexes).position(index)) is None:
        return _NO_ELEMENT
    attempt = database.execute(
        "SELECT final, state FROM attempts WHERE job = ? AND position = ? ORDER BY number DESC",
        (job, position),
    ).fetchone()
    span = database.execute(
        "SELECT state, child FROM spans WHERE job = ?1 AND start <= ?2 AND stop > ?2",
        (job, position),
    ).fetchone()
    state = attempt[1] if attempt and attempt[0] else span[0] if span else PENDING
    return Standing(state, attempt is not None or bool(span and span[1]))


def _last_standing(purged: PurgedJob, dependency: Dependency) -> Standing:
    kind, _, index = dependency
    outcomes = purged.outcomes
    if kind == "aftercorr" or index is None:
        return Standing(purged.state, bool(purged.started), outcomes.indexes, outcomes.ended)
    if (position := Indexes(outcomes.indexes).position(index)) is None:
        return _NO_ELEMENT
    return Standing(outcomes.state_at(position), position not in outcomes.never_started)
