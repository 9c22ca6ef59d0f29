"""Every job and attempt of an instance, as bare rows and a page at a time, for the simulator."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nestor.protocol.spec import program_name
from nestor.storage.database import get_blob, get_fact
from nestor.storage.jobs.queries import PAGE_ROWS


class Submission(NamedTuple):
    id: int
    spec: bytes  # its digest
    size: int
    name: str
    is_worker: bool
    state: str
    submitted_at: float
    ended_at: float | None
    running: int
    completed: int
    failed: int
    timeout: int
    cancelled: int


class Run(NamedTuple):
    """An attempt."""

    job: int
    position: int
    number: int
    final: bool
    state: str
    reason: str | None
    nodes: str
    started_at: float
    ended_at: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None


class Circumstances(NamedTuple):
    """What a replay needs to know of a job, beyond its submission and its runs."""

    id: int
    program: str
    released_at: float | None  # from its last hold
    in_children: int  # the elements that a fan-out ran


def recorded_graph(database: sqlite3.Connection) -> Any:
    """Packed, as it was when the instance last opened or ended."""
    return get_fact(database, "graph")


def extent(database: sqlite3.Connection) -> Any:
    """When the first job came, when something last happened to any, and whether one is active."""
    return database.execute(
        "SELECT (SELECT submitted_at FROM jobs ORDER BY id LIMIT 1), max("
        " coalesce((SELECT max(ended_at) FROM jobs), 0),"
        " coalesce((SELECT at FROM events WHERE job ORDER BY sequence DESC LIMIT 1), 0)),"
        " EXISTS (SELECT 1 FROM jobs WHERE ended_at IS NULL)"
    ).fetchone()


def submissions(database: sqlite3.Connection, *, start: int = 0) -> dict[str, Any]:
    rows = database.execute(
        f"SELECT {', '.join(Submission._fields)} FROM jobs WHERE id >= ? ORDER BY id LIMIT ?",
        (start, PAGE_ROWS),
    ).fetchall()
    return {
        "rows": rows,
        "specs": [(each, get_blob(database, each)) for each in {row[1] for row in rows}],
        "next": rows[-1][0] + 1 if len(rows) == PAGE_ROWS else None,
    }


def circumstances(database: sqlite3.Connection, *, first_job: int, last_job: int) -> Sequence[Any]:
    """Of the jobs of one page of `submissions`."""
    rows = database.execute(
        "SELECT id, argv, (SELECT max(at) FROM events WHERE job = jobs.id AND kind = 'released'),"
        " (SELECT ifnull(sum(stop - start), 0) FROM spans WHERE job = jobs.id AND child NOT NULL)"
        " FROM jobs WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?",
        (first_job, last_job, PAGE_ROWS),
    )
    return [(job, program_name(argv), *rest) for job, argv, *rest in rows]


def runs(
    database: sqlite3.Connection, *, after: tuple[int, int, int], last_job: int
) -> Sequence[Any]:
    """The attempts that follow a job, position and number; none once `last_job` is through."""
    return database.execute(
        f"SELECT {', '.join(Run._fields)} FROM attempts"
        " WHERE (job, position, number) > (?, ?, ?) AND job <= ?"
        " ORDER BY job, position, number LIMIT ?",
        (*after, last_job, PAGE_ROWS),
    ).fetchall()


def failed_spans(database: sqlite3.Connection, *, job: int, start: int = 0) -> dict[str, Any]:
    """The elements that failed or timed out with no attempt here: start, stop and state."""
    rows = database.execute(
        "SELECT start, stop, state FROM spans WHERE job = ? AND start >= ?"
        " AND state IN ('failed', 'timeout') ORDER BY start LIMIT ?",
        (job, start, PAGE_ROWS),
    ).fetchall()
    return {"rows": rows, "next": rows[-1][1] if len(rows) == PAGE_ROWS else None}


QUERIES: dict[str, Callable[..., Any]] = {
    query.__name__: query
    for query in (recorded_graph, extent, submissions, circumstances, runs, failed_spans)
}
