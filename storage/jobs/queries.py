"""What clients may ask of the database, a bounded page at a time.

A live leader runs these between two transactions; the client of an ended instance runs them
itself. A page names the `next` one, or None if it is the last.
"""

import sqlite3
from collections.abc import Sequence

from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import format_id, parse_id
from nestor.protocol.replies import (
    Counts,
    ElementOutput,
    ElementsPage,
    EventsPage,
    JobsPage,
    OutputsPage,
)
from nestor.protocol.requests import Servers
from nestor.protocol.states import PENDING, STATES
from nestor.protocol.wire import unpack
from nestor.storage.jobs.purged_records import find_outcome
from nestor.storage.jobs.records import JOB_COLUMNS, RecordedJob, as_glob, find_job
from nestor.storage.jobs.totals import read_totals

PAGE_ROWS = 1000
LATEST_FINISHED = 10
SIFTED_EVENTS = 50_000  # for one page of those of some elements

_ELEMENTS_IN = {state: state for state in STATES} | {
    PENDING: "size - running - completed - failed - timeout - cancelled"
}
_OVERVIEW = f"""id IN (
    SELECT id FROM jobs WHERE state = 'running'
    UNION ALL SELECT * FROM (
        SELECT id FROM jobs WHERE ended_at IS NULL AND state = 'pending'
        ORDER BY id LIMIT {PAGE_ROWS})
    UNION ALL SELECT * FROM (
        SELECT id FROM jobs WHERE ended_at IS NOT NULL AND NOT is_worker
        ORDER BY ended_at DESC LIMIT {LATEST_FINISHED}))"""


def status(
    database: sqlite3.Connection,
    *,
    jobs: Sequence[int] | None = None,
    overview: bool = False,
    states: Sequence[str] = STATES,
    of_elements: bool = False,
    name: str | None = None,
    start: int = 0,
) -> JobsPage:
    """Jobs by id. With `of_elements`, an array matches if any element is in one of `states`."""
    _check_states(states)
    if jobs is not None:
        if len(jobs) > PAGE_ROWS:
            raise RefusedError(f"too many jobs at once; ask for {PAGE_ROWS:,} at a time")
        return {"jobs": [find_outcome(database, job).record() for job in jobs], "next": None}
    tests = [f"{_ELEMENTS_IN[s]} > 0" if of_elements else f"state = '{s}'" for s in set(states)]
    where = _OVERVIEW if overview else " OR ".join(tests) or "0"
    rows = database.execute(
        f"SELECT {JOB_COLUMNS} FROM jobs WHERE ({where}) AND id >= ?1 AND NOT is_worker"
        f" AND (?2 IS NULL OR name GLOB ?2) ORDER BY id LIMIT {PAGE_ROWS}",
        (start, as_glob(name)),
    ).fetchall()
    return {
        "jobs": [RecordedJob(database, row).record() for row in rows],
        "next": rows[-1][0] + 1 if len(rows) == PAGE_ROWS else None,
    }


def elements(
    database: sqlite3.Connection, *, job: str, states: Sequence[str] = STATES, start: int = 0
) -> ElementsPage:
    """The elements that an id names, from the position `start` on, and any worker of each."""
    _check_states(states)
    job_id = parse_id(job)
    recorded = find_outcome(database, job_id.job)
    found, following = recorded.elements(job_id, start, PAGE_ROWS, states)
    records = [recorded.element_record(element) for element in found]
    return {"jobs": records, "runners": [element.runner for element in found], "next": following}


def outputs(
    database: sqlite3.Connection,
    *,
    job: str,
    attempt: int | None = None,
    start: int = 0,
    skip: bool = False,
) -> OutputsPage:
    """Where the output lies of each element's latest attempt, or of the one with that number.

    With `skip`, the page begins at an element that has started.
    """
    job_id = parse_id(job)
    recorded = find_job(database, job_id.job)
    start = recorded.first_started(start) if skip else start
    found, following = recorded.elements(job_id, start, PAGE_ROWS // 4, STATES)
    rows = []
    for element in found:
        latest = element.attempt.number if element.attempt else 0
        number = latest if attempt is None else attempt
        chosen = element.attempt if number == latest else recorded.attempt(element.position, number)
        rows.append(
            ElementOutput(
                format_id(job_id.job, recorded.index(element.position)),
                element.position,
                element.state,
                latest,
                chosen.state if chosen else None,
                unpack(chosen.output) if chosen and chosen.output else (),
                element.runner,
            )
        )
    return {"elements": rows, "next": following, "file": recorded.spec.output}


def counts(database: sqlite3.Connection, *, children: Sequence[int] = ()) -> Counts:
    """How many jobs and elements are in each state, and which of `children` a user submitted."""
    is_listed = "SELECT 1 FROM jobs WHERE id = ? AND NOT is_worker"
    totals = read_totals(database)
    return {
        "jobs": totals.jobs,
        "elements": totals.elements,
        "purged": totals.purged,
        "children": [job for job in children if database.execute(is_listed, (job,)).fetchone()],
    }


def events(
    database: sqlite3.Connection,
    *,
    after: int = 0,
    job: int | None = None,
    of_instance: bool = False,
    indexes: tuple[int, int] | None = None,
    wait: float = 0,
) -> EventsPage:
    """Some events, and the cursor to go on from. To `wait` for one is up to a leader.

    `indexes` leaves out the elements below the first and above the second. A page may then be
    empty though its cursor has moved.
    """
    last = after
    only = "AND job IS NULL" if of_instance else ""
    if job is not None:
        find_job(database, job)
        only = f"AND job = {job:d}"
    if indexes:
        (last,) = database.execute(
            "SELECT ifnull(max(sequence), ?1) FROM (SELECT sequence FROM events"
            f" WHERE sequence > ?1 {only} ORDER BY sequence LIMIT {SIFTED_EVENTS})",
            (after,),
        ).fetchone()
        low, high = indexes
        only += f" AND sequence <= {last} AND ifnull(element BETWEEN {low:d} AND {high:d}, 1)"
    rows = database.execute(
        "SELECT sequence, at, job, element, kind, detail FROM events WHERE sequence > ?"
        f" {only} ORDER BY sequence LIMIT {PAGE_ROWS}",
        (after,),
    ).fetchall()
    cursor = rows[-1][0] if rows and (len(rows) == PAGE_ROWS or not indexes) else last
    return {"events": [row[1:] for row in rows], "cursor": cursor}


def last_event(database: sqlite3.Connection) -> int:
    """The cursor from which `events` gives only what is still to happen."""
    return int(database.execute("SELECT max(sequence) FROM events").fetchone()[0] or 0)


def _check_states(states: Sequence[str]) -> None:
    for state in states:
        if state not in STATES:
            raise RefusedError(f"{state!r:.40} is not a state; choose from {', '.join(STATES)}")


QUERIES: Servers[sqlite3.Connection] = dict(
    [
        operations.status.served_by(status),
        operations.elements.served_by(elements),
        operations.outputs.served_by(outputs),
        operations.counts.served_by(counts),
        operations.events.served_by(events),
        operations.last_event.served_by(last_event),
    ]
)
