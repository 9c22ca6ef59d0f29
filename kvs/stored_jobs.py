"""Reading jobs back from the database, with all that the core needs to take them in."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from nestor.kvs.database import get_blob
from nestor.protocol.arrays import Indexes, Ranges
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import format_id
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import Dependency, JobSpec, unpack_spec
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, INTERRUPTED, PENDING, TIMEOUT

CUT_OFF = "its leader ended"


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
    place: float | None = None
    held: bool = False
    progress: StoredProgress | None = None  # None if nothing has happened to it


class Standing(NamedTuple):
    """How far the target of a dependency has come."""

    state: str
    started: bool
    indexes: Ranges = ()  # for `aftercorr`,
    elements: dict[str, IdSet] = {}  # with the positions that have ended in each state  # noqa: RUF012


@dataclass
class Intake:
    jobs: list[StoredJob] = field(default_factory=list)
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    standings: dict[Dependency, Standing] = field(default_factory=dict)

    def add_needs(self, database: sqlite3.Connection) -> "Intake":
        """Look up the blobs that the jobs name, and what they depend on."""
        for digest in {job.spec for job in self.jobs}:
            spec = unpack_spec(self._blob(database, digest))
            self._blob(database, spec.environment)
            if spec.items:
                self._blob(database, spec.items)
            for dependency in spec.dependencies:
                if dependency not in self.standings:
                    self.standings[dependency] = standing(database, dependency)
        return self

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
        "SELECT id, spec, argv, submitted_at, place, held, started_at IS NOT NULL OR cancelled"
        " OR EXISTS (SELECT 1 FROM spans WHERE job = id)"
        " FROM jobs WHERE ended_at IS NULL ORDER BY id"
    )
    for job, spec, argv, submitted_at, place, held, touched in rows.fetchall():
        progress = load_progress(database, job, {}) if touched else None
        intake.jobs.append(StoredJob(job, spec, argv, submitted_at, place, bool(held), progress))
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
    ended: dict[str, IdSet] = {}
    runs: Iterable[tuple[str, int, int]] = database.execute(
        # Within a run of neighbours in one state, the position less the row number is constant.
        "SELECT state, min(position), max(position) + 1 FROM ("
        " SELECT state, position,"
        "  position - row_number() OVER (PARTITION BY state ORDER BY position) AS run"
        " FROM attempts WHERE job = ?1 AND position >= ?2 AND final) GROUP BY state, run"
        " UNION ALL SELECT state, start, stop FROM spans WHERE job = ?1 AND stop > ?2",
        (job, start),
    )
    for state, first, stop in runs:
        ended.setdefault(state, IdSet()).add_range(first, stop)
    return ended


def spec_of(database: sqlite3.Connection, job: int) -> JobSpec:
    row = database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
    if row is None:
        raise RefusedError(f"there is no job {job}; `nestor status --all` lists the jobs")
    return unpack_spec(get_blob(database, row[0]))


def standing(database: sqlite3.Connection, dependency: Dependency) -> Standing:
    kind, job, index = dependency
    row = database.execute("SELECT state, started_at FROM jobs WHERE id = ?", (job,)).fetchone()
    if row is None:
        raise RefusedError(f"the dependency {kind}:{job} names no job of this instance")
    if kind == "aftercorr":
        indexes = spec_of(database, job).indexes
        return Standing(row[0], row[1] is not None, indexes, ended_elements(database, job))
    if index is None:
        return Standing(row[0], row[1] is not None)
    position = Indexes(spec_of(database, job).indexes).position(index)
    if position is None:
        raise RefusedError(f"the dependency {kind}:{format_id(job, index)} names no element")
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
