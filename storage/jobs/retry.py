"""Making ended elements pending again, in the database alone, so that it works with no leader."""

import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import parse_id
from nestor.protocol.idset import IdSet
from nestor.protocol.states import CANCELLED, WORST_FIRST
from nestor.storage.jobs.job_control import amend_job
from nestor.storage.jobs.loading import Intake, StoredJob, ended_elements, load_progress, spec_of
from nestor.storage.jobs.records import as_glob
from nestor.storage.jobs.rows import SpanRow, add_events
from nestor.storage.statements import insert


class Retried(NamedTuple):
    ids: list[str]
    intake: Intake


def retry(
    database: sqlite3.Connection,
    now: float,
    jobs: Sequence[str] | None,
    states: Sequence[str],
    name: str | None,
    changes: dict[str, Any],
) -> Retried:
    """Retry the elements in these states, and revive what their failure cancelled."""
    if not states or not set(states) <= set(WORST_FIRST):
        raise RefusedError(f"only jobs that ended can be retried: {', '.join(WORST_FIRST)}")
    if jobs is None:
        query = f"SELECT id FROM jobs WHERE ({' OR '.join(states)}) AND NOT is_worker ORDER BY id"
        named = [str(job) for (job,) in database.execute(query)]
    revived: dict[int, dict[str, IdSet]] = {}
    ids, glob = [], as_glob(name)
    for text in named if jobs is None else jobs:
        target = parse_id(text)
        spec = spec_of(database, target.job)
        matches = "SELECT name GLOB ? FROM jobs WHERE id = ?"
        if name is not None and not database.execute(matches, (glob, target.job)).fetchone()[0]:
            continue
        ended = ended_elements(database, target.job)
        chosen = {state: ended[state] for state in states if state in ended}
        if target.selection:
            selection = Indexes(spec.indexes).positions(target.selection)
            chosen = {state: positions & selection for state, positions in chosen.items()}
        if not any(chosen.values()):
            continue
        if spec.bound:
            if jobs is None:
                continue
            raise RefusedError(f"job {text} belonged to a client that is gone; run it again")
        if spec.origin and _is_unlisted(database, target.job):
            raise RefusedError(f"job {text} only holds the replaced rows of job {spec.origin}")
        if changes:
            amend_job(database, target.job, changes)
        reopen(database, target.job, chosen, revived)
        ids.append(text)
    _revive_dependents(database, revived)
    add_events(database, [(now, job, None, "retried", None) for job in revived])
    intake = Intake()
    for job in sorted(revived):
        spec_digest, argv, submitted_at, held = database.execute(
            "SELECT spec, argv, submitted_at, held FROM jobs WHERE id = ?", (job,)
        ).fetchone()
        progress = load_progress(database, job, revived[job])
        intake.jobs.append(StoredJob(job, spec_digest, argv, submitted_at, bool(held), progress))
    return Retried(ids, intake.add_needs(database))


def _is_unlisted(database: sqlite3.Connection, job: int) -> bool:
    return bool(database.execute("SELECT is_worker FROM jobs WHERE id = ?", (job,)).fetchone()[0])


def _revive_dependents(database: sqlite3.Connection, revived: dict[int, dict[str, IdSet]]) -> None:
    causes = list(revived)
    for cause in causes:
        cancelled: dict[int, IdSet] = {}
        query = "SELECT job, start, stop FROM spans WHERE cause = ?"
        for job, start, stop in database.execute(query, (cause,)).fetchall():
            cancelled.setdefault(job, IdSet()).add_range(start, stop)
        for job, positions in cancelled.items():
            if not spec_of(database, job).bound:
                reopen(database, job, {CANCELLED: positions}, revived)
                causes.append(job)


def reopen(
    database: sqlite3.Connection,
    job: int,
    chosen: dict[str, IdSet],
    revived: dict[int, dict[str, IdSet]],
) -> None:
    for state, positions in chosen.items():
        if not positions:
            continue
        revived.setdefault(job, {}).setdefault(state, IdSet()).update(positions)
        database.executemany(
            "UPDATE attempts SET final = 0, failures = 0, losses = 0"
            " WHERE job = ? AND position >= ? AND position < ?",
            [(job, *bounds) for bounds in positions.ranges()],
        )
        spans = database.execute("SELECT * FROM spans WHERE job = ?", (job,)).fetchall()
        database.execute("DELETE FROM spans WHERE job = ?", (job,))
        kept = [
            span._replace(start=start, stop=stop)
            for span in map(SpanRow._make, spans)
            for start, stop in _outside(span, positions)
        ]
        insert(database, "INSERT INTO spans", kept)
        database.execute(
            f"UPDATE jobs SET {state} = max({state} - ?, 0), frontier = min(frontier, ?),"
            " state = CASE WHEN running THEN state ELSE 'pending' END,"
            " reason = NULL, ended_at = NULL WHERE id = ?",
            (len(positions), positions.lowest(), job),
        )


def _outside(span: SpanRow, positions: IdSet) -> list[tuple[int, int]]:
    whole = IdSet([(span.start, span.stop)])
    return (whole - (whole & positions)).ranges()
