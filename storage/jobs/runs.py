"""Every job and attempt of an instance, as bare rows and a page at a time, for the simulator."""

import sqlite3
from typing import Any

from nestor.protocol import operations
from nestor.protocol.replies import (
    Circumstances,
    Extent,
    Run,
    SpansPage,
    Submission,
    SubmissionsPage,
)
from nestor.protocol.requests import Servers
from nestor.protocol.spec import program_name
from nestor.storage.database import get_blob, get_fact
from nestor.storage.jobs.queries import PAGE_ROWS


def recorded_graph(database: sqlite3.Connection) -> dict[str, Any] | None:
    packed: dict[str, Any] | None = get_fact(database, "graph")
    return packed


def extent(database: sqlite3.Connection) -> Extent:
    row = database.execute(
        "SELECT (SELECT submitted_at FROM jobs ORDER BY id LIMIT 1), max("
        " coalesce((SELECT max(ended_at) FROM jobs), 0),"
        " coalesce((SELECT at FROM events WHERE job ORDER BY sequence DESC LIMIT 1), 0)),"
        " EXISTS (SELECT 1 FROM jobs WHERE ended_at IS NULL)"
    ).fetchone()
    return Extent._make(row)


def submissions(database: sqlite3.Connection, *, start: int = 0) -> SubmissionsPage:
    rows = database.execute(
        f"SELECT {', '.join(Submission._fields)} FROM jobs WHERE id >= ? ORDER BY id LIMIT ?",
        (start, PAGE_ROWS),
    ).fetchall()
    return {
        "rows": rows,
        "specs": [(each, get_blob(database, each)) for each in {row[1] for row in rows}],
        "next": rows[-1][0] + 1 if len(rows) == PAGE_ROWS else None,
    }


def circumstances(
    database: sqlite3.Connection, *, first_job: int, last_job: int
) -> list[Circumstances]:
    """Of the jobs of one page of `submissions`."""
    rows = database.execute(
        "SELECT id, argv, (SELECT max(at) FROM events WHERE job = jobs.id AND kind = 'released'),"
        " (SELECT ifnull(sum(stop - start), 0) FROM spans WHERE job = jobs.id AND child NOT NULL)"
        " FROM jobs WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?",
        (first_job, last_job, PAGE_ROWS),
    )
    return [Circumstances(job, program_name(argv), *rest) for job, argv, *rest in rows]


def runs(database: sqlite3.Connection, *, after: tuple[int, int, int], last_job: int) -> list[Run]:
    """The attempts that follow a job, position and number; none once `last_job` is through."""
    return database.execute(
        f"SELECT {', '.join(Run._fields)} FROM attempts"
        " WHERE (job, position, number) > (?, ?, ?) AND job <= ?"
        " ORDER BY job, position, number LIMIT ?",
        (*after, last_job, PAGE_ROWS),
    ).fetchall()


def failed_spans(database: sqlite3.Connection, *, job: int, start: int = 0) -> SpansPage:
    """The elements that failed or timed out with no attempt here: start, stop and state."""
    rows = database.execute(
        "SELECT start, stop, state FROM spans WHERE job = ? AND start >= ?"
        " AND state IN ('failed', 'timeout') ORDER BY start LIMIT ?",
        (job, start, PAGE_ROWS),
    ).fetchall()
    return {"rows": rows, "next": rows[-1][1] if len(rows) == PAGE_ROWS else None}


QUERIES: Servers[sqlite3.Connection] = dict(
    [
        operations.recorded_graph.served_by(recorded_graph),
        operations.extent.served_by(extent),
        operations.submissions.served_by(submissions),
        operations.circumstances.served_by(circumstances),
        operations.runs.served_by(runs),
        operations.failed_spans.served_by(failed_spans),
    ]
)
