"""Answers in place of the leader of an instance that has ended, from its state directory."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from nestor.api._transport.dialing import has_ended
from nestor.kvs import keyspace
from nestor.protocol.errors import NoInstanceError, StoppedError
from nestor.protocol.ids import parse_id
from nestor.protocol.states import ACTIVE, PENDING, RUNNING, STATES
from nestor.storage.database import get_fact, is_blank, open_for_reading, storage_error
from nestor.storage.jobs import glance, queries, runs
from nestor.storage.jobs.records import Record
from nestor.storage.output.segments import read_pages
from nestor.storage.owner import read_owner
from nestor.storage.resuming import resume_advice
from nestor.storage.state_dir import StateDir

_QUERIES = queries.QUERIES | keyspace.QUERIES | runs.QUERIES
_CHANGES = ("submit", "cancel", "hold", "release", "update", "retry", "purge")


def answer(state_dir: StateDir, operation: str, arguments: dict[str, Any]) -> Any:
    try:
        if operation in _CHANGES:
            from nestor.storage.ended.changes import CHANGES

            with _reading(state_dir):
                pass  # or one that never ran would be given a database
            return CHANGES[operation](state_dir, **arguments)
        if operation == "read_output":
            cursors = [cursor[1:] for cursor in arguments["cursors"]]
            return read_pages(state_dir.output, cursors, arguments.get("last_bytes"))
        if operation not in _READERS and operation not in _QUERIES:
            raise has_ended(state_dir)
        with _reading(state_dir) as database:
            if operation in _READERS:
                return _READERS[operation](state_dir, database, **arguments)
            return _QUERIES[operation](database, **arguments)
    except (sqlite3.Error, OSError) as error:
        raise storage_error(state_dir.database, error) from error


@contextmanager
def _reading(state_dir: StateDir) -> Iterator[sqlite3.Connection]:
    if state_dir.database.exists():
        with closing(open_for_reading(state_dir.database)) as database:
            if not is_blank(database):
                yield database
                return
    raise NoInstanceError(f"the instance in {state_dir.path} never ran; start it again")


def _listing(query: Callable[..., Any]) -> Callable[..., Any]:
    """What was running when the leader died will run again, and so is pending."""

    def read(state_dir: StateDir, database: sqlite3.Connection, **arguments: Any) -> Any:
        states = [state for state in arguments.pop("states", STATES) if state != RUNNING]
        page = query(database, states=[*states, *[RUNNING] * (PENDING in states)], **arguments)
        _show_waiting(state_dir, page["jobs"])
        return page

    return read


def _show_waiting(state_dir: StateDir, records: Sequence[Record]) -> None:
    waiting = f"the instance has ended; {resume_advice(state_dir, with_path=False)}"
    for record in records:
        if record["state"] not in ACTIVE:
            continue
        cut_off = "interrupted: " if record["state"] == RUNNING else ""
        record |= {"state": PENDING, "reason": cut_off + waiting}
        if counts := record.get("counts"):
            counts |= _none_running(counts)
        else:
            record |= {"nodes": (), "started_at": None}


def _none_running(counts: dict[str, int]) -> dict[str, int]:
    return counts | {PENDING: counts[PENDING] + counts[RUNNING], RUNNING: 0}


def _counts(_: StateDir, database: sqlite3.Connection, **arguments: Any) -> Any:
    counts = queries.counts(database, **arguments)
    return counts | {kind: _none_running(counts[kind]) for kind in ("jobs", "elements")}


def _events(_: StateDir, database: sqlite3.Connection, wait: float = 0, **arguments: Any) -> Any:
    return queries.events(database, **arguments)


def _wait(
    state_dir: StateDir,
    database: sqlite3.Connection,
    jobs: Sequence[str] | None,
    ignoring: int | None = None,
    timeout: float | None = None,
) -> bool:
    active = {job for (job,) in database.execute("SELECT id FROM jobs WHERE ended_at IS NULL")}
    if jobs is None:
        unfinished = bool(active - {ignoring})
    else:
        unfinished = any(parse_id(job).job in active and _is_active(database, job) for job in jobs)
    if unfinished:
        raise StoppedError(f"the instance stopped with work left; {resume_advice(state_dir)}")
    return True


def _is_active(database: sqlite3.Connection, job: str) -> bool:
    page: dict[str, Any] = {"jobs": [], "next": 0}
    while not page["jobs"] and page["next"] is not None:
        page = queries.elements(database, job=job, states=ACTIVE, start=page["next"])
    return bool(page["jobs"])


def _fact(state_dir: StateDir, database: sqlite3.Connection, name: str) -> Any:
    if (value := get_fact(database, name)) is None:
        raise NoInstanceError(f"the instance in {state_dir.path} never opened; start it again")
    return value


def _info(state_dir: StateDir, database: sqlite3.Connection) -> Any:
    return _fact(state_dir, database, "info") | {
        "uri": state_dir.uri(),
        "state_dir": str(state_dir.path),
        "state": "crashed" if read_owner(state_dir).owner else "ended",
        "pid": None,
        "supervisor_pid": None,
    }


def _resources(state_dir: StateDir, database: sqlite3.Connection, format: str | None = None) -> Any:
    if format is None:
        return _fact(state_dir, database, "resources")
    from nestor.resources.graph import ResourceGraph

    graph = ResourceGraph.unpack(_fact(state_dir, database, "graph"))
    return graph.to_dot() if format == "dot" else graph.to_graphml()


def _glance(state_dir: StateDir, database: sqlite3.Connection, limit: int) -> Any:
    seen = glance.glance(database, limit)
    _show_waiting(state_dir, queue := seen["running"] + seen["queue"])
    for record in queue:
        record["nodes"] = None
    return seen | {
        "at": time.time(),
        "info": _info(state_dir, database),
        **glance.summarize_usage(_resources(state_dir, database), limit),
        **{kind: _none_running(seen[kind]) for kind in ("jobs", "elements")},
        "running": [],
        "queue": queue[:limit],
    }


def _plugins(state_dir: StateDir, database: sqlite3.Connection, **changes: str | None) -> Any:
    if any(changes.values()):
        raise NoInstanceError("the instance has ended; give the plugin to `nestor resume`")
    from nestor.scheduler_plugins.registry import available

    info, choices = _fact(state_dir, database, "info"), available()
    return {"current": {kind: info[kind] for kind in choices}, "available": choices}


_READERS: dict[str, Callable[..., Any]] = {
    "status": _listing(queries.status),
    "elements": _listing(queries.elements),
    "counts": _counts,
    "events": _events,
    "wait": _wait,
    "info": _info,
    "resources": _resources,
    "glance": _glance,
    "plugins": _plugins,
}
