"""Killing and cancelling, and settling the outcome of an attempt that has exited."""

from nestor.broker.core.jobs import output_files, results
from nestor.broker.core.model.attempt import (
    COPY_OUTPUT,
    EXITED,
    KILL,
    RECORD,
    Attempt,
    KillReason,
)
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.protocol.orders import Ended, Kill
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, INTERRUPTED, TIMEOUT
from nestor.storage.jobs.rows import SpanRow

MAX_LOSSES = 5  # an element that is on this many nodes as they are lost is likely the cause


def kill(state: State, attempt: Attempt, reason: KillReason) -> None:
    """The first reason stands, unless a later one cancels the element."""
    if attempt.kill_reason is None or reason.outcome == CANCELLED:
        attempt.kill_reason = reason
    if attempt.open_nodes:
        kill_parts(state, attempt)
    else:
        conclude(state, attempt)


def kill_parts(state: State, attempt: Attempt) -> None:
    attempt.transition(KILL)
    grace_seconds, nodes = state.settings.grace_seconds, attempt.signalled_nodes
    if attempt.is_instance:
        # Its leader needs its followers in order to stop, and time for its own tasks' grace.
        grace_seconds = 2 * grace_seconds + 2 if nodes else 0
    for node in nodes or sorted(attempt.open_nodes):
        state.send(node, Kill(attempt.id, grace_seconds))


def conclude(state: State, attempt: Attempt) -> None:
    """Settle the outcome of an attempt that has exited, unless that has been done."""
    if attempt.state is not EXITED:
        return
    outcome = attempt.outcome = _settle(state, attempt)
    if attempt.collected and attempt.started_at is not None:
        attempt.transition(COPY_OUTPUT)
        is_last = results.is_final(attempt, outcome)
        output_files.copy(state, attempt, has_ended=True, is_last=is_last)
    else:
        _record(state, attempt, outcome)


def on_files_written(state: State, attempt: Attempt, failure: str | None) -> None:
    outcome, reason = attempt.outcome, attempt.kill_reason
    assert outcome
    if reason and attempt.is_cancelled:
        outcome = outcome._replace(state=CANCELLED, reason=reason.text)
    elif failure and outcome.state == COMPLETED:
        outcome = outcome._replace(state=FAILED, reason=f"{failure}; `nestor logs` has its output")
    attempt.outcome = outcome
    _record(state, attempt, outcome)


def _settle(state: State, attempt: Attempt) -> Ended:
    """Weigh what the tasks did against why they were told to end."""
    outcome = attempt.outcome or Ended(attempt.id, state.now, INTERRUPTED)
    if attempt.ended_at is not None and attempt.ended_at != outcome.at:
        outcome = outcome._replace(at=attempt.ended_at)
    reason = attempt.kill_reason
    for review in state.hooks.reviews_outcome:
        reason = review(attempt) or reason
    if reason is None:
        if outcome.state != INTERRUPTED:
            return outcome
        reason = KillReason(INTERRUPTED, outcome.reason or "its node dropped it", is_loss=True)
    if reason.overrides or outcome.state == INTERRUPTED or outcome.suspect:
        outcome = outcome._replace(state=reason.outcome, reason=reason.text)
        if reason.is_loss and attempt.started_at is not None:
            attempt.tries = attempt.tries._replace(losses=attempt.tries.losses + 1)
    if outcome.state == INTERRUPTED and attempt.job.template.spec.bound:
        return outcome._replace(state=CANCELLED)  # its client has seen its output once already
    if outcome.state == INTERRUPTED and attempt.tries.losses >= MAX_LOSSES:
        return outcome._replace(state=FAILED, reason=f"lost {MAX_LOSSES} times: {outcome.reason}")
    return outcome


def _record(state: State, attempt: Attempt, outcome: Ended) -> None:
    job = attempt.job
    attempt.transition(RECORD)
    del state.attempts[attempt.id], attempt.progress.attempts[attempt.position]
    if attempt.started_at is None:
        results.on_withdrawn(state, attempt)
        return
    results.on_attempt_ended(state, attempt, outcome)
    if attempt.is_final and outcome.state in (FAILED, TIMEOUT):
        check_failures(state, job)


def check_failures(state: State, job: Job) -> None:
    limit, counts = job.template.spec.max_failures, job.progress.counts
    if limit is not None and counts.get(FAILED, 0) + counts.get(TIMEOUT, 0) >= limit:
        cancel(state, job, None, f"{limit} elements failed, which is --max-failures", cause=job.id)


def cancel(
    state: State, job: Job, positions: IdSet | None, reason: str, cause: int | None = None
) -> bool:
    """Cancel a job or some of its elements; False if all had ended.

    The rows that say so are written at once, even for elements that are still being killed, so
    that a restarted leader does not run them again. A retry of the job `cause` revives them.
    """
    progress = job.progress
    chosen = progress.unfinished.copy() if positions is None else progress.unfinished & positions
    attempts = [attempt for attempt in state.attempts_of(job) if attempt.position in chosen]
    for attempt in attempts:
        if attempt.is_cancelled:
            chosen.discard(attempt.position)
    if not chosen:
        return bool(attempts)
    state.changes.rows.spans += [
        SpanRow(job.id, start, stop, CANCELLED, reason, state.now, cause)
        for start, stop in chosen.ranges()
    ]
    state.save_job(job)
    state.changes.is_urgent = True
    if positions is None:
        progress.reason = reason
    waiting = chosen - IdSet.of(attempt.position for attempt in attempts) if attempts else chosen
    if waiting:
        results.end_elements(state, job, waiting, CANCELLED, reason)
    for attempt in attempts:
        if attempt.position in chosen:
            kill(state, attempt, KillReason(CANCELLED, reason, overrides=True))
    return True
