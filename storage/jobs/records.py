"""A job as its rows tell it, and the records that `status` shows of it and of its elements."""

import os
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nestor.protocol.arrays import Indexes, Items
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import expand
from nestor.protocol.ids import JobId, format_id
from nestor.protocol.idset import IdSet
from nestor.protocol.placeholders import element_values, fill
from nestor.protocol.replies import JobRecord
from nestor.protocol.spec import JobSpec, unpack_spec
from nestor.protocol.states import CANCELLED, PENDING, RUNNING, STATES
from nestor.protocol.wire import unpack
from nestor.storage.database import get_blob
from nestor.storage.jobs.purged_jobs import missing_job
from nestor.storage.jobs.rows import AttemptRow

_ATTEMPTS = f"SELECT {', '.join(AttemptRow._fields)} FROM attempts WHERE job = ?"
_SAMPLED_ATTEMPTS = 1000  # an array's nodes are those of its last elements to start
_CACHED_SPECS = 256


class JobColumns(NamedTuple):
    id: int
    spec: bytes
    size: int
    name: str
    argv: bytes
    submitted_at: float
    state: str
    reason: str | None
    started_at: float | None
    ended_at: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    running: int
    completed: int
    failed: int
    timeout: int
    cancelled: int


JOB_COLUMNS = ", ".join(JobColumns._fields)


class Element(NamedTuple):
    position: int
    state: str
    attempt: AttemptRow | None  # the latest
    reason: str | None = None
    ended_at: float | None = None
    runner: tuple[int, int] | None = None  # the worker that ran it, and the array there


def as_glob(pattern: str | None) -> str | None:
    """A shell's pattern for names, as SQLite's GLOB takes it."""
    return pattern and pattern.replace("[!", "[^")


def find_job(database: sqlite3.Connection, job: int) -> "RecordedJob":
    row = database.execute(f"SELECT {JOB_COLUMNS} FROM jobs WHERE id = ?", (job,)).fetchone()
    if row is None:
        raise missing_job(database, job)
    return RecordedJob(database, row)


class RecordedJob:
    def __init__(self, database: sqlite3.Connection, row: Sequence[Any]) -> None:
        self._database = database
        self._job = JobColumns._make(row)
        self.spec = _load_spec(database, self._job.spec)
        self._indexes = Indexes(self.spec.indexes) if self.spec.indexes else None
        self._command = _decode_argv(self._job.argv)

    def index(self, position: int) -> int | None:
        return self._indexes.index(position) if self._indexes else None

    def attempt(self, position: int, number: int) -> AttemptRow | None:
        row = self._database.execute(
            f"{_ATTEMPTS} AND position = ? AND number = ?", (self._job.id, position, number)
        ).fetchone()
        return AttemptRow._make(row) if row else None

    def first_started(self, start: int) -> int:
        """The first position from `start` on that has run, or else the job's size."""
        candidates = self._database.execute(
            "SELECT (SELECT min(position) FROM attempts WHERE job = ?1 AND position >= ?2),"
            " (SELECT max(start, ?2) FROM spans WHERE job = ?1 AND stop > ?2 AND child"
            " ORDER BY start LIMIT 1), ?3",
            (self._job.id, start, self._job.size),
        ).fetchone()
        return int(min(position for position in candidates if position is not None))

    def elements(
        self, job_id: JobId, start: int, count: int, states: Sequence[str]
    ) -> tuple[list[Element], int | None]:
        """Those in `states` of the next `count` positions, and the position to go on from."""
        ahead = self._positions(job_id).within(start, self._job.size)
        found: list[Element] = []
        for low, high in ahead:
            stop = min(high, low + count)
            found += self._between(low, stop, states)
            if stop < high:
                return found, stop
            count -= stop - low
        return found, None

    def record(self) -> JobRecord:
        job = self._job
        if self._indexes is None:
            latest = None if job.started_at is None else self._latest_attempts(0, 1).get(0)
            return self._record(Element(0, job.state, latest, job.reason, job.ended_at))
        counts = {state: getattr(job, state) for state in STATES if state != PENDING}
        return self._record(Element(0, job.state, None, job.reason, job.ended_at)) | {
            "attempts": self._count_attempts(),
            "nodes": self._recent_nodes(),
            "started_at": job.started_at,
            "cpu_seconds": job.cpu_seconds,
            "max_rss_bytes": job.max_rss_bytes,
            "counts": {PENDING: job.size - sum(counts.values()), **counts},
        }

    def element_record(self, element: Element) -> JobRecord:
        record = self._record(element)
        if (index := self.index(element.position)) is not None:
            record |= {"id": format_id(self._job.id, index), "index": index, "item": None}
        row: list[bytes] = []
        if self.spec.items:
            items = _load_items(self._database, self.spec.items, self.spec.columns)
            row = items.row(element.position)
            cells = [os.fsdecode(cell) for cell in row]
            record["item"] = ",".join(cells)
            if self.spec.columns:
                record["row"] = dict(zip(self.spec.columns, cells, strict=True))
        if index is not None and "{" in self._job.name:
            name = fill(os.fsencode(self._job.name), element_values(index, self.spec.columns, row))
            record["name"] = name.decode(errors="replace")
        if self.spec.variants:
            _, record["time_limit"], record["priority"] = self.spec.variant(element.position)
        return record

    def _record(self, element: Element) -> JobRecord:
        latest = element.attempt
        # An attempt that was given up says nothing about the element as it is now.
        shown = latest if latest and (latest.final or element.state == RUNNING) else None
        return {
            "id": str(self._job.id),
            "name": self._job.name,
            "state": element.state,
            "reason": element.reason,
            "exit_code": shown.exit_code if shown else None,
            "signal": shown.signal if shown else None,
            "attempts": latest.number if latest else 0,
            "nodes": _expand(shown.nodes) if shown else (),
            "submitted_at": self._job.submitted_at,
            "started_at": shown.started_at if shown else None,
            "ended_at": (shown.ended_at if shown else None) or element.ended_at,
            "cpu_seconds": shown.cpu_seconds if shown else None,
            "max_rss_bytes": shown.max_rss_bytes if shown else None,
            "expected_start": None,
            "command": self._command,
            "priority": self.spec.priority,
            "time_limit": self.spec.time_limit,
            "is_child": self.spec.child is not None,
        }

    def _positions(self, job_id: JobId) -> IdSet:
        if not job_id.selection:
            return IdSet.below(self._job.size)
        if self._indexes is None:
            raise RefusedError(f"job {job_id.job} is not an array; name it as {job_id.job}")
        if positions := self._indexes.positions(job_id.selection):
            return positions
        raise RefusedError(
            f"array {job_id.job} has no such element; "
            f"`nestor status --expand {job_id.job}` lists its elements"
        )

    def _between(self, start: int, stop: int, states: Sequence[str]) -> list[Element]:
        attempts = self._latest_attempts(start, stop)
        found = {
            position: Element(position, attempt.state, attempt, attempt.reason)
            for position, attempt in attempts.items()
            if attempt.final or attempt.state == RUNNING
        }
        spans = self._database.execute(
            "SELECT start, stop, state, reason, at, child, chunk FROM spans"
            " WHERE job = ? AND start < ? AND stop > ?",
            (self._job.id, stop, start),
        ).fetchall()
        if PENDING in states:
            spans.append((start, stop, PENDING, None, None, None, None))
        for low, high, state, reason, at, child, chunk in spans:
            runner = None if child is None else (child, chunk)
            if state in states or PENDING in states:
                for position in range(max(low, start), min(high, stop)):
                    if position not in found:
                        latest = attempts.get(position)
                        found[position] = Element(position, state, latest, reason, at, runner)
        return [element for _, element in sorted(found.items()) if element.state in states]

    def _latest_attempts(self, start: int, stop: int) -> dict[int, AttemptRow]:
        rows = self._database.execute(
            f"{_ATTEMPTS} AND position >= ? AND position < ? ORDER BY position, number",
            (self._job.id, start, stop),
        )
        return {attempt.position: attempt for attempt in map(AttemptRow._make, rows)}

    def _count_attempts(self) -> int:
        """Those that gave an element its result follow from the counts, as they may be millions."""
        job = self._job
        if self.spec.bound:  # an interrupted attempt cancels its element, with no span
            query = "SELECT count(*) FROM attempts WHERE job = ?"
            return int(self._database.execute(query, (job.id,)).fetchone()[0])
        not_final, cancelled, ended_without = self._database.execute(
            "SELECT (SELECT count(*) FROM attempts INDEXED BY open_attempts"
            "  WHERE job = ?1 AND NOT final),"
            " (SELECT count(*) FROM spans AS s CROSS JOIN attempts AS a"
            "  WHERE s.job = ?1 AND s.state = ?2 AND a.job = ?1"
            "  AND position >= start AND position < stop AND final),"
            " (SELECT total(stop - start) FROM spans WHERE job = ?1 AND state != ?2)",
            (job.id, CANCELLED),
        ).fetchone()
        return int(not_final + cancelled + job.completed + job.failed + job.timeout - ended_without)

    def _recent_nodes(self) -> list[str]:
        rows = self._database.execute(
            "SELECT DISTINCT nodes FROM"
            " (SELECT nodes FROM attempts WHERE job = ? ORDER BY position DESC LIMIT ?)",
            (self._job.id, _SAMPLED_ATTEMPTS),
        )
        return sorted({node for (nodes,) in rows for node in _expand(nodes)})


_specs: dict[bytes, JobSpec] = {}  # by digest, so that a page of equal jobs reads theirs once


def _load_spec(database: sqlite3.Connection, digest: bytes) -> JobSpec:
    if (spec := _specs.get(digest)) is None:
        if len(_specs) >= _CACHED_SPECS:
            _specs.clear()
        spec = _specs[digest] = unpack_spec(get_blob(database, digest))
    return spec


@lru_cache(1)
def _decode_argv(packed: bytes) -> tuple[str, ...]:
    return tuple(map(os.fsdecode, unpack(packed)))


@lru_cache(256)
def _expand(hostlist: str) -> tuple[str, ...]:
    return tuple(expand(hostlist))


# Finding the rows of a long list takes far longer than a page does, so the last one is kept.
_last_items: dict[tuple[bytes, int], Items] = {}


def _load_items(database: sqlite3.Connection, digest: bytes, columns: Sequence[str]) -> Items:
    key = (digest, len(columns))
    if (items := _last_items.get(key)) is None:
        _last_items.clear()
        items = _last_items[key] = Items(get_blob(database, digest), columns)
    return items
