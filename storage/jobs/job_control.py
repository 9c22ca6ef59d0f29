"""Cancelling, holding and updating jobs in the database alone, for an instance that has ended.

What follows from a change, such as the end of a cancelled job's dependents, is the next leader's
to work out, as it does for anything that it reads.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import JobId, parse_id
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import amend, describe_changes, digest, pack_spec
from nestor.protocol.spec_rules import check_spec
from nestor.protocol.states import ACTIVE, CANCELLED, RUNNING, WORST_FIRST
from nestor.storage.jobs.loading import indexes_of, load_progress, spec_of
from nestor.storage.jobs.records import as_glob
from nestor.storage.jobs.rows import SpanRow, add_events
from nestor.storage.statements import insert

BY_THE_USER = "cancelled by the user"


class Selection(NamedTuple):
    """The jobs that a request names: by id, or else all, of which the filters then choose."""

    jobs: Sequence[str] | None
    state: str | None = None
    name: str | None = None


def read_targets(
    database: sqlite3.Connection, selection: Selection, *, whole: bool
) -> list[tuple[str, JobId]]:
    """The ids, each as it was written and as it reads. With `whole` none may be an element's."""
    if selection.state is not None and selection.state not in ACTIVE:
        raise RefusedError(
            f"{selection.state} jobs have ended; this acts on pending or running ones"
        )
    targets = [(text, parse_id(text)) for text in selection.jobs or ()]
    for text, target in targets:
        indexes = indexes_of(database, target.job)
        if target.selection and not Indexes(indexes).positions(target.selection):
            raise RefusedError(f"there is no element {text}")
        if target.selection and whole:
            raise RefusedError(f"this acts on whole jobs; name {target.job}, not {text}")
    return targets


def cancel(database: sqlite3.Connection, now: float, selection: Selection) -> list[str]:
    cancelled = []
    for text, target in _active(database, selection, whole=False):
        progress = load_progress(database, target.job, {})
        chosen = progress.unfinished
        if target.selection:
            chosen &= Indexes(indexes_of(database, target.job)).positions(target.selection)
        if not chosen:
            continue
        spans = [
            SpanRow(target.job, *each, CANCELLED, BY_THE_USER, now) for each in chosen.ranges()
        ]
        insert(database, "INSERT INTO spans", spans)
        progress.counts[CANCELLED] += len(chosen)
        _save_counts(database, now, target, progress.counts, progress.unfinished - chosen)
        cancelled.append(text)
    return cancelled


def _save_counts(
    database: sqlite3.Connection, now: float, target: JobId, counts: dict[str, int], left: IdSet
) -> None:
    job = target.job
    database.execute("UPDATE jobs SET cancelled = ? WHERE id = ?", (counts[CANCELLED], job))
    if left:
        kind = "elements-ended" if target.index is None else CANCELLED
        add_events(database, [(now, job, target.index, kind, BY_THE_USER)])
        return
    state = next(state for state in WORST_FIRST if counts[state])
    database.execute(
        "UPDATE jobs SET state = ?, reason = ?, ended_at = ?, frontier = size WHERE id = ?",
        (state, BY_THE_USER, now, job),
    )
    add_events(database, [(now, job, None, state, BY_THE_USER)])


def hold(database: sqlite3.Connection, now: float, selection: Selection) -> list[str]:
    return _set_held(database, now, selection, held=True)


def release(database: sqlite3.Connection, now: float, selection: Selection) -> list[str]:
    return _set_held(database, now, selection, held=False)


def _set_held(
    database: sqlite3.Connection, now: float, selection: Selection, *, held: bool
) -> list[str]:
    changed = []
    for text, target in _active(database, selection, whole=True):
        statement = "UPDATE jobs SET held = ?1 WHERE id = ?2 AND held != ?1"
        if database.execute(statement, (held, target.job)).rowcount:
            add_events(database, [(now, target.job, None, "held" if held else "released", None)])
            changed.append(text)
    return changed


def update(
    database: sqlite3.Connection, now: float, selection: Selection, changes: dict[str, Any]
) -> list[str]:
    updated = []
    for text, target in _active(database, selection, whole=True):
        amend_job(database, target.job, changes)
        add_events(database, [(now, target.job, None, "updated", describe_changes(changes))])
        updated.append(text)
    return updated


def amend_job(database: sqlite3.Connection, job: int, changes: dict[str, Any]) -> None:
    amended = amend(spec_of(database, job), changes)
    check_spec(amended)
    packed = pack_spec(amended)
    insert(database, "INSERT OR IGNORE INTO blobs", [(digest(packed), packed)])
    database.execute("UPDATE jobs SET spec = ? WHERE id = ?", (digest(packed), job))


def _active(
    database: sqlite3.Connection, selection: Selection, *, whole: bool
) -> Iterator[tuple[str, JobId]]:
    targets = read_targets(database, selection, whole=whole)
    rows = database.execute(
        "SELECT id FROM jobs WHERE ended_at IS NULL AND NOT is_worker"
        " AND (?1 IS NULL OR name GLOB ?1) ORDER BY id",
        (as_glob(selection.name),),
    )
    active = dict.fromkeys(job for (job,) in rows if selection.state != RUNNING)
    if selection.jobs is None:
        return ((str(job), JobId(job)) for job in active)
    return ((text, target) for text, target in targets if target.job in active)
