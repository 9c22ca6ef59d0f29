"""From changes to rows, and what may happen once those are on disk."""

from collections import defaultdict

from nestor.broker.core.jobs import dependencies
from nestor.broker.core.jobs.ending import final_state
from nestor.broker.core.jobs.reports import where
from nestor.broker.core.model.job import Attempt, Job, Progress
from nestor.broker.core.model.state import Changes, State
from nestor.protocol.idset import IdSet
from nestor.protocol.orders import Synced
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, PENDING, RUNNING, TIMEOUT
from nestor.protocol.wire import pack
from nestor.storage.jobs.rows import AttemptRow, JobRow

_UNTOUCHED = Progress(IdSet.below(1))  # so that holding many jobs does not make each one large


def collect(state: State) -> Changes:
    """Take the changes so far, with their rows complete."""
    changes, state.changes = state.changes, Changes()
    changes.rows.jobs = [_job_row(job) for job in changes.jobs.values()]
    changes.rows.attempts = [
        _attempt_row(attempt, attempt.id not in state.attempts)
        for attempt in changes.attempts.values()
        if attempt.started_at is not None
    ]
    changes.concluded = [a for a in changes.attempts.values() if a.id not in state.attempts]
    return changes


def on_synced(state: State, changes: Changes) -> None:
    synced = defaultdict(list)
    for attempt in changes.concluded:
        state.unsynced.discard(attempt.id)
        for node in attempt.nodes:
            synced[node].append(attempt.id)
    for node, attempts in synced.items():
        state.outbox[node].append(Synced(tuple(attempts)))
    if state.watchers:
        dependencies.on_synced(state, changes.rows)
    for row in changes.rows.jobs:
        job = changes.jobs[row.id]
        # It may have been retried since, or even have ended again.
        if job.ended and row.ended_at == job.progress.ended_at and state.jobs.get(row.id) is job:
            dependencies.on_forgotten(state, job)
            del state.jobs[row.id]
    for action in changes.once_synced:
        action()


def _job_row(job: Job) -> JobRow:
    progress = job.progress if job.touched else _UNTOUCHED
    counts = progress.counts
    if progress.ended_at is not None:
        state, frontier, reason = final_state(job), job.template.size, progress.reason
    else:
        state = RUNNING if progress.running else PENDING
        frontier, reason = progress.unfinished.lowest() if progress.unfinished else 0, None
    return JobRow(
        job.id,
        job.template.digest,
        state,
        reason,
        job.held,
        progress.started_at,
        progress.ended_at,
        frontier,
        progress.running,
        counts.get(COMPLETED, 0),
        counts.get(FAILED, 0),
        counts.get(TIMEOUT, 0),
        counts.get(CANCELLED, 0),
        progress.cpu_seconds,
        progress.max_rss_bytes,
    )


def _attempt_row(attempt: Attempt, concluded: bool) -> AttemptRow:
    outcome = attempt.outcome if concluded else None
    output = attempt.output
    return AttemptRow(
        attempt.job.id,
        attempt.position,
        attempt.tries.number,
        attempt.final,
        attempt.tries.failures,
        attempt.tries.losses,
        outcome.state if outcome else RUNNING,
        outcome.reason if outcome else None,
        outcome.exit_code if outcome else None,
        outcome.signal if outcome else None,
        where(attempt),
        attempt.started_at,
        outcome.at if outcome else None,
        attempt.cpu_seconds if outcome else None,
        attempt.max_rss_bytes,
        pack([(node, *part) for node, part in output.items()]) if output else None,
    )
