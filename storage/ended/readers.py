"""The answers that differ from the database's own once an instance has ended.

What was running when the leader died will run again, and so is shown as pending.
"""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any, Literal, NamedTuple

from nestor.protocol import operations
from nestor.protocol.errors import NoInstanceError, StoppedError
from nestor.protocol.ids import parse_id
from nestor.protocol.operations import Cursor, Ids
from nestor.protocol.replies import (
    Counts,
    ElementsPage,
    Glanced,
    GlancedJob,
    Info,
    JobRecord,
    JobsPage,
    OutputPage,
    Usage,
)
from nestor.protocol.requests import Servers
from nestor.protocol.states import ACTIVE, PENDING, RUNNING, STATES
from nestor.resources.graph import ResourceGraph
from nestor.storage.database import get_fact, is_blank, open_for_reading
from nestor.storage.jobs import glance, queries
from nestor.storage.output.segments import read_pages
from nestor.storage.owner import read_owner
from nestor.storage.resuming import resume_advice
from nestor.storage.state_dir import StateDir


class Ended(NamedTuple):
    """An instance that has ended, with its database open for reading."""

    state_dir: StateDir
    database: sqlite3.Connection

    def fact(self, name: str) -> Any:
        if (value := get_fact(self.database, name)) is None:
            path = self.state_dir.path
            raise NoInstanceError(f"the instance in {path} never opened; start it again")
        return value


def open_database(state_dir: StateDir) -> sqlite3.Connection:
    if state_dir.database.exists():
        with ExitStack() as unless_returned:
            database = unless_returned.enter_context(closing(open_for_reading(state_dir.database)))
            if not is_blank(database):
                unless_returned.pop_all()
                return database
    raise NoInstanceError(f"the instance in {state_dir.path} never ran; start it again")


def read_output(
    state_dir: StateDir, cursors: list[Cursor], last_bytes: int | None = None
) -> list[OutputPage]:
    return read_pages(state_dir.output, [cursor[1:] for cursor in cursors], last_bytes)


def _status(ended: Ended, states: Sequence[str] = STATES, **filters: Any) -> JobsPage:
    page = queries.status(ended.database, states=_as_recorded(states), **filters)
    _show_pending(ended, page["jobs"], no_nodes=())
    return page


def _elements(
    ended: Ended, job: str, states: Sequence[str] = STATES, start: int = 0
) -> ElementsPage:
    page = queries.elements(ended.database, job=job, states=_as_recorded(states), start=start)
    _show_pending(ended, page["jobs"], no_nodes=())
    return page


def _as_recorded(states: Sequence[str]) -> list[str]:
    """The states in the database of the jobs that are shown in these."""
    return [state for state in states if state != RUNNING] + [RUNNING] * (PENDING in states)


def _show_pending(ended: Ended, records: Sequence[JobRecord | GlancedJob], no_nodes: Any) -> None:
    waiting = f"the instance has ended; {resume_advice(ended.state_dir, with_path=False)}"
    for record in records:
        if record["state"] not in ACTIVE:
            continue
        cut_off = "interrupted: " if record["state"] == RUNNING else ""
        record["state"], record["reason"] = PENDING, cut_off + waiting
        if counts := record.get("counts"):
            _count_as_pending(counts)
        else:
            record["nodes"], record["started_at"] = no_nodes, None


def _count_as_pending(*tallies: dict[str, int]) -> None:
    for counts in tallies:
        counts |= {PENDING: counts[PENDING] + counts[RUNNING], RUNNING: 0}


def _counts(ended: Ended, children: Sequence[int] = ()) -> Counts:
    counts = queries.counts(ended.database, children=children)
    _count_as_pending(counts["jobs"], counts["elements"])
    return counts


def _wait(
    ended: Ended, jobs: Ids, ignoring: int | None = None, timeout: float | None = None
) -> bool:
    state_dir, database = ended
    active = {job for (job,) in database.execute("SELECT id FROM jobs WHERE ended_at IS NULL")}
    if jobs is None:
        unfinished = bool(active - {ignoring})
    else:
        unfinished = any(parse_id(job).job in active and _is_active(database, job) for job in jobs)
    if unfinished:
        raise StoppedError(f"the instance stopped with work left; {resume_advice(state_dir)}")
    return True


def _is_active(database: sqlite3.Connection, job: str) -> bool:
    start: int | None = 0
    while start is not None:
        page = queries.elements(database, job=job, states=ACTIVE, start=start)
        if page["jobs"]:
            return True
        start = page["next"]
    return False


def _info(ended: Ended) -> Info:
    info: Info = ended.fact("info")
    return info | {
        "uri": ended.state_dir.uri(),
        "state_dir": str(ended.state_dir.path),
        "state": "crashed" if read_owner(ended.state_dir).owner else "ended",
        "pid": None,
        "supervisor_pid": None,
    }


def _resources(ended: Ended, format: Literal["dot", "graphml"] | None = None) -> Usage | str:
    if format is None:
        usage: Usage = ended.fact("resources")
        return usage
    graph = ResourceGraph.unpack(ended.fact("graph"))
    return graph.to_dot() if format == "dot" else graph.to_graphml()


def _glance(ended: Ended, limit: int) -> Glanced:
    seen = glance.glance(ended.database, limit)
    _show_pending(ended, queue := seen["running"] + seen["queue"], no_nodes=None)
    _count_as_pending(seen["jobs"], seen["elements"])
    seen["running"], seen["queue"] = [], queue[:limit]
    load = glance.summarize_usage(ended.fact("resources"), limit)
    return {**seen, **load, "at": time.time(), "info": _info(ended)}


READERS: Servers[Ended] = dict(
    [
        operations.status.served_by(_status),
        operations.elements.served_by(_elements),
        operations.counts.served_by(_counts),
        operations.wait.served_by(_wait),
        operations.info.served_by(_info),
        operations.resources.served_by(_resources),
        operations.glance.served_by(_glance),
    ]
)
