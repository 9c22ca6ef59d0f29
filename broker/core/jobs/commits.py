"""From changes to rows, and what may happen once those are on disk."""

from collections import defaultdict

from nestor.broker.core.effects import Write
from nestor.broker.core.jobs import dependencies, output_files
from nestor.broker.core.jobs.reports import where
from nestor.broker.core.jobs.results import final_state
from nestor.broker.core.model.attempt import ENDED, Attempt
from nestor.broker.core.model.job import Job, Progress
from nestor.broker.core.model.state import Changes, State
from nestor.protocol.errors import StorageError
from nestor.protocol.idset import IdSet
from nestor.protocol.leader_channel import Notice
from nestor.protocol.orders import Synced
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, PENDING, RUNNING, TIMEOUT
from nestor.protocol.wire import pack
from nestor.storage.jobs.rows import AttemptRow, JobRow

_NO_PROGRESS = Progress(IdSet.below(1))  # so that holding many jobs does not make each one large


def begin(state: State) -> None:
    """Hand over the changes so far, with their rows complete."""
    if not state.changes:
        return
    changes, state.changes = state.changes, Changes()
    attempts = changes.attempts.values()
    changes.rows.jobs = [_job_row(job) for job in changes.jobs.values()]
    changes.rows.attempts = [_attempt_row(each) for each in attempts if each.started_at is not None]
    changes.ended = [attempt for attempt in attempts if attempt.state is ENDED]
    state.committing.append(changes)
    if changes.has_rows:
        state.effects.append(Write(changes.rows))


def on_ended(state: State, failure: StorageError | None) -> None:
    if failure and not state.storage_failure:
        state.record("instance-paused", str(failure))
        state.effects.append(Notice(f"paused: {failure}"))
    state.storage_failure = failure
    if failure is None:
        synced, state.committing = state.committing, []
        for changes in synced:
            _on_synced(state, changes)


def unsynced_ends(state: State, job: Job) -> IdSet:
    """The positions of the elements whose results are not yet on disk."""
    found = IdSet()
    for changes in (state.changes, *state.committing):
        for attempt in changes.attempts.values():
            if attempt.job is job and attempt.is_final:
                found.add(attempt.position)
        for span in changes.rows.spans:
            if span.job == job.id:
                found.add_range(span.start, span.stop)
    return found


def _on_synced(state: State, changes: Changes) -> None:
    """Only now do nodes forget their reports, and dependents and clients hear of an end."""
    changes.are_synced = True
    by_node = defaultdict(list)
    for attempt in changes.ended:
        state.unsynced.discard(attempt.id)
        for node in attempt.nodes:
            by_node[node].append(attempt.id)
    for node, attempts in by_node.items():
        state.send(node, Synced(tuple(attempts)))
    if state.dependents:
        dependencies.on_synced(state, changes.rows)
    for row in changes.rows.jobs:
        job = changes.jobs[row.id]
        # It may have been retried since, or even have ended again.
        is_current = row.ended_at is not None and row.ended_at == job.progress.ended_at
        if is_current and state.jobs.get(row.id) is job:
            _forget(state, job)
    for action in changes.actions:
        action()
    for hook in state.hooks.committed:
        hook(changes.rows)
    state.procedures.wake_each(changes.jobs)


def _forget(state: State, job: Job) -> None:
    dependencies.on_forgotten(state, job)
    output_files.on_forgotten(state, job)
    if job.id in state.begin_timers:
        state.timers.cancel(state.begin_timers.pop(job.id))
    del state.jobs[job.id]


def _job_row(job: Job) -> JobRow:
    progress = job.progress if job.has_progress else _NO_PROGRESS
    counts = progress.counts
    if progress.ended_at is not None:
        state, frontier, reason = final_state(progress), job.template.size, progress.reason
    else:
        state = RUNNING if progress.running else PENDING
        frontier, reason = progress.unfinished.lowest() if progress.unfinished else 0, None
    return JobRow(
        job.id,
        job.template.digest,
        state,
        reason,
        job.is_held,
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


def _attempt_row(attempt: Attempt) -> AttemptRow:
    outcome = attempt.outcome if attempt.state is ENDED else None
    output = attempt.output
    return AttemptRow(
        attempt.job.id,
        attempt.position,
        attempt.tries.number,
        attempt.is_final,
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
