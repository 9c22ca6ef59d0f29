"""What the end of an attempt means for its element, and the end of an element for its job."""

from functools import partial

from nestor.broker.core.jobs.queueing import avoid, refresh
from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.job import Job, Progress
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.protocol.orders import Ended
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, INTERRUPTED, TIMEOUT, WORST_FIRST

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 300.0


def is_final(attempt: Attempt, outcome: Ended) -> bool:
    """Whether this outcome is the element's result, rather than a reason to run it again."""
    if outcome.state in (FAILED, TIMEOUT):
        return attempt.tries.failures >= attempt.job.template.spec.retries
    return outcome.state != INTERRUPTED


def on_attempt_ended(state: State, attempt: Attempt, outcome: Ended) -> None:
    """Give the element its result, or put it back in the queue."""
    job, position, progress = attempt.job, attempt.position, attempt.progress
    progress.running -= 1
    progress.cpu_seconds += attempt.cpu_seconds
    if attempt.max_rss_bytes:
        progress.max_rss_bytes = max(progress.max_rss_bytes or 0, attempt.max_rss_bytes)
    state.save_attempt(attempt)
    state.unsynced.add(attempt.id)
    attempt.is_final = is_final(attempt, outcome)
    index, kind = attempt.index, outcome.state
    if not attempt.is_final:
        kind = "requeued" if kind == INTERRUPTED else "retrying"
    state.changes.rows.events.append((outcome.at, job.id, index, kind, outcome.reason))
    if attempt.is_final:
        progress.unfinished.discard(position)
        progress.tries.pop(position, None)
        progress.counts[kind] = progress.counts.get(kind, 0) + 1
        if index is None:
            progress.reason = outcome.reason
        elif kind == COMPLETED and outcome.reason:
            progress.reason = f"in element {index} {outcome.reason}"
        end_if_done(state, job)
    elif outcome.state == INTERRUPTED:
        _requeue(attempt)
    else:
        _retry_later(state, attempt)
    if kind != COMPLETED or job.template.spec.max_running:
        refresh(state, job)


def on_withdrawn(state: State, attempt: Attempt) -> None:
    """An attempt that never started leaves no trace."""
    job, reason = attempt.job, attempt.kill_reason
    if reason and attempt.is_cancelled:
        end_elements(state, job, IdSet.of([attempt.position]), CANCELLED, reason.text)
    else:
        job.progress.ready.add(attempt.position)
        refresh(state, job)


def _requeue(attempt: Attempt) -> None:
    progress, position = attempt.progress, attempt.position
    progress.tries[position] = attempt.tries
    if progress.is_out_of_time:
        progress.delayed[position] = "what it has left does not fit before the instance ends"
    else:
        progress.ready.add(position)


def _retry_later(state: State, attempt: Attempt) -> None:
    job, tries = attempt.job, attempt.tries._replace(failures=attempt.tries.failures + 1)
    attempt.tries = job.progress.tries[attempt.position] = tries
    job.progress.delayed[attempt.position] = "waiting to retry"
    delay = min(FIRST_RETRY_SECONDS * 2 ** min(tries.failures - 1, 30), MAX_RETRY_SECONDS)
    state.timers.at(state.now + delay, partial(_retry, state, job, attempt.position, attempt.nodes))


def _retry(state: State, job: Job, position: int, failed_on: tuple[str, ...]) -> None:
    if job.progress.delayed.pop(position, None):
        job.progress.ready.add(position)
        avoid(state, job, frozenset(failed_on))


def end_elements(
    state: State, job: Job, positions: IdSet, outcome: str, reason: str | None
) -> None:
    """End elements that have no attempt in this instance. The caller has written their spans."""
    progress = job.progress
    if positions == progress.unfinished:  # far quicker, and very many jobs may end at once
        progress.unfinished, progress.ready = IdSet(), IdSet()
    for pending in filter(None, (progress.unfinished, progress.ready, *progress.gates.values())):
        pending.subtract(positions)
    for table in (progress.delayed, progress.tries):
        for position in [position for position in table if position in positions]:
            del table[position]
    progress.counts[outcome] = progress.counts.get(outcome, 0) + len(positions)
    state.save_job(job)
    refresh(state, job)
    if not job.template.indexes:
        progress.reason = reason
        state.record(outcome, reason, job.id)
    elif progress.unfinished:
        ranges = job.template.indexes.ranges(positions)
        first, last = ranges[0][0], ranges[-1][1]
        if first == last:
            state.changes.rows.events.append((state.now, job.id, first, outcome, reason))
        else:
            detail = f"{len(positions)} from {first} to {last} {outcome}"
            state.record("elements-ended", f"{detail}: {reason}" if reason else detail, job.id)
    end_if_done(state, job)


def end_if_done(state: State, job: Job) -> None:
    progress = job.progress
    if progress.unfinished or progress.ended_at is not None or progress.corrections:
        return
    progress.ended_at, progress.running = state.now, 0
    progress.is_out_of_time = False
    if job.template.indexes:
        state.record(final_state(progress), progress.reason, job.id)
    if job.id in state.dependents or not state.dispatcher.waiting:
        state.changes.is_urgent = True


def final_state(progress: Progress) -> str:
    return next(filter(progress.counts.get, WORST_FIRST))
