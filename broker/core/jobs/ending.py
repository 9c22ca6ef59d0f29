"""How an attempt ends, and what that means for its element and its job."""

from functools import partial

from nestor.broker.core.jobs.queueing import avoid, refresh
from nestor.broker.core.jobs.successors import successor_comes_first
from nestor.broker.core.model.job import Attempt, Job, Verdict
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.protocol.orders import Ended, Kill
from nestor.protocol.states import (
    CANCELLED,
    COMPLETED,
    FAILED,
    INTERRUPTED,
    TIMEOUT,
    WORK_LEFT,
    WORST_FIRST,
)
from nestor.storage.jobs.rows import SpanRow

FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 300.0
MAX_LOSSES = 5  # an element that is on this many nodes as they are lost is likely the cause


def end_attempt(state: State, attempt: Attempt, verdict: Verdict) -> None:
    """Have an attempt killed. It concludes when every part has ended."""
    if attempt.verdict is None or verdict.state == CANCELLED:
        attempt.verdict = verdict
    if attempt.open:
        kill_parts(state, attempt)
    else:
        conclude(state, attempt)


def kill_parts(state: State, attempt: Attempt) -> None:
    grace_seconds = state.settings.grace_seconds
    if attempt.job.template.spec.child:
        # Its leader needs its followers in order to stop, and time for its own tasks' grace.
        grace_seconds = 2 * grace_seconds + 2 if attempt.commanded_nodes else 0
    for node in attempt.commanded_nodes or attempt.open:
        state.outbox[node].append(Kill(attempt.id, grace_seconds))


def give_up_resources(state: State, attempt: Attempt, successor: Attempt | None = None) -> None:
    """Called once, when an attempt's last part has ended."""
    run, attempt.run = attempt.run, None
    node, lane = attempt.nodes[0], attempt.lane
    if lane and attempt.standing_by:
        lane.standby[node] -= 1
    elif lane and not successor:
        lane.seats[node] -= 1
    if successor and successor.standing_by:
        successor.standing_by = False
        if successor.lane:
            successor.lane.standby[node] -= 1
            state.hungry.add(node)
        if run:
            at = attempt.ended_at or state.now
            successor.run = state.dispatcher.hand_over(run, successor.job, at)
            successor.run.owner = successor
            return
    if run:
        cut_short = attempt.verdict or not attempt.outcome or attempt.outcome.state == INTERRUPTED
        release = partial(state.dispatcher.release, run, state.now, finished=not cut_short)
        if attempt.job.id in state.watchers and not cut_short and _is_awaited(state, attempt):
            state.touch(attempt)
            state.changes.once_synced.append(release)
            state.changes.urgent = True
        else:
            release()
    if attempt.tenancy:
        state.changes.rows.grants[attempt.job.id] = None


def _is_awaited(state: State, attempt: Attempt) -> bool:
    """What an attempt held as a grant, or may have to yield, cannot outlast it."""
    is_plain = not (attempt.tenancy or attempt.job.demand.preemptible)
    return is_plain and successor_comes_first(state, attempt.job)


def conclude(state: State, attempt: Attempt) -> None:
    """Settle how an attempt has ended, and record that once its files are complete."""
    if attempt.id not in state.attempts or attempt.awaits_files:
        return
    attempt.outcome = _judge(state, attempt)
    if attempt in state.collecting:
        attempt.awaits_files = state.collector_is_due = True
    else:
        _record_end(state, attempt, attempt.outcome)


def on_collected(state: State, attempt: Attempt, failure: str | None) -> None:
    """The collector has written an attempt's files, or says why it could not."""
    outcome, verdict = attempt.outcome, attempt.verdict
    assert outcome
    del state.collecting[attempt]
    if verdict and verdict.state == CANCELLED:
        outcome = outcome._replace(state=CANCELLED, reason=verdict.reason)
    elif failure and outcome.state == COMPLETED:
        outcome = outcome._replace(state=FAILED, reason=f"{failure}; `nestor logs` has its output")
    attempt.outcome = outcome
    _record_end(state, attempt, outcome)


def is_last(attempt: Attempt) -> bool:
    """Whether an attempt that has its outcome gives its element the result."""
    assert attempt.outcome
    kind, retries = attempt.outcome.state, attempt.job.template.spec.retries
    is_retried = kind in (FAILED, TIMEOUT) and attempt.tries.failures < retries
    return kind != INTERRUPTED and not is_retried


def _record_end(state: State, attempt: Attempt, outcome: Ended) -> None:
    """Give the element its result, or put it back in the queue."""
    job, position = attempt.job, attempt.position
    progress = job.progress
    del state.attempts[attempt.id], progress.attempts[position]
    if attempt.started_at is None:
        _withdraw(state, attempt)
        return
    progress.running -= 1
    progress.cpu_seconds += attempt.cpu_seconds
    if attempt.max_rss_bytes:
        progress.max_rss_bytes = max(progress.max_rss_bytes or 0, attempt.max_rss_bytes)
    state.touch(attempt)
    state.unsynced.add(attempt.id)
    kind, spec = outcome.state, job.template.spec
    if kind == INTERRUPTED:
        kind = "requeued"
        progress.tries[position] = attempt.tries
        if job.id in state.parked:
            progress.delayed[position] = "what it has left does not fit before the instance ends"
        else:
            progress.ready.add(position)
    elif kind != COMPLETED and not is_last(attempt):
        kind = "retrying"
        _retry_later(state, attempt)
    else:
        attempt.final = True
        progress.unfinished.discard(position)
        progress.tries.pop(position, None)
        progress.counts[kind] = progress.counts.get(kind, 0) + 1
    event = (outcome.at, job.id, job.template.index(position), kind, outcome.reason)
    state.changes.rows.events.append(event)
    if attempt.final:
        if not spec.indexes:
            progress.reason = outcome.reason
        elif kind == COMPLETED and outcome.reason:
            progress.reason = f"in element {event[2]} {outcome.reason}"
        end_if_done(state, job)
        if kind in (FAILED, TIMEOUT):
            check_failures(state, job)
    if kind != COMPLETED or spec.max_running:
        refresh(state, job)


def _judge(state: State, attempt: Attempt) -> Ended:
    """Weigh what the tasks did against why they were told to end."""
    outcome = attempt.outcome or Ended(attempt.id, state.now, INTERRUPTED)
    verdict, spec = attempt.verdict, attempt.job.template.spec
    if attempt.ended_at is not None and attempt.ended_at != outcome.at:
        outcome = outcome._replace(at=attempt.ended_at)
    if verdict is None and outcome.state == COMPLETED:
        return outcome
    if verdict is None and spec.child and outcome.state == FAILED:
        verdict = _judge_child(state, attempt, outcome)
    if verdict is None and outcome.state == INTERRUPTED:
        verdict = Verdict(INTERRUPTED, outcome.reason or "its node dropped it", is_loss=True)
    if verdict and (verdict.overrides or outcome.state == INTERRUPTED or outcome.suspect):
        outcome = outcome._replace(state=verdict.state, reason=verdict.reason)
        if verdict.is_loss and attempt.started_at is not None:
            attempt.tries = attempt.tries._replace(losses=attempt.tries.losses + 1)
    if outcome.state == INTERRUPTED and spec.bound:
        return outcome._replace(state=CANCELLED)
    if outcome.state == INTERRUPTED and attempt.tries.losses >= MAX_LOSSES:
        return outcome._replace(state=FAILED, reason=f"lost {MAX_LOSSES} times: {outcome.reason}")
    return outcome


def _judge_child(state: State, attempt: Attempt, outcome: Ended) -> Verdict | None:
    if outcome.signal is not None:
        return Verdict(INTERRUPTED, f"its supervisor was {outcome.reason}", True, is_loss=True)
    if outcome.exit_code != WORK_LEFT or not attempt.tenancy or not attempt.tenancy.out_of_time:
        return None
    if attempt.job.template.spec.time_limit is not None:
        return Verdict(TIMEOUT, "its work did not fit into its time limit", overrides=True)
    state.parked.add(attempt.job.id)
    return Verdict(INTERRUPTED, "its work did not fit before the instance's end", overrides=True)


def _withdraw(state: State, attempt: Attempt) -> None:
    """An attempt that never started leaves no trace."""
    job, positions = attempt.job, IdSet.of([attempt.position])
    if attempt.verdict and attempt.verdict.state == CANCELLED:
        end_elements(state, job, positions, CANCELLED, attempt.verdict.reason)
    else:
        job.progress.ready.add(attempt.position)
        refresh(state, job)


def _retry_later(state: State, attempt: Attempt) -> None:
    job, tries = attempt.job, attempt.tries._replace(failures=attempt.tries.failures + 1)
    attempt.tries = job.progress.tries[attempt.position] = tries
    job.progress.delayed[attempt.position] = "waiting to retry"
    delay = min(FIRST_RETRY_SECONDS * 2 ** min(tries.failures - 1, 30), MAX_RETRY_SECONDS)
    state.at(state.now + delay, partial(_retry, state, attempt))


def _retry(state: State, failed: Attempt) -> None:
    progress = failed.job.progress
    if progress.delayed.pop(failed.position, None):
        progress.ready.add(failed.position)
        avoid(state, failed.job, frozenset(failed.nodes))


def check_failures(state: State, job: Job) -> None:
    limit, counts = job.template.spec.max_failures, job.progress.counts
    if limit is not None and counts.get(FAILED, 0) + counts.get(TIMEOUT, 0) >= limit:
        cancel(state, job, None, f"{limit} elements failed, which is --max-failures", cause=job.id)


def cancel(
    state: State, job: Job, positions: IdSet | None, reason: str, cause: int | None = None
) -> bool:
    """Cancel a job or some of its elements; False if all had ended.

    The rows that say so are written at once, even for elements that are still being killed, so
    that a restarted leader does not run them again.
    """
    progress = job.progress
    doomed = progress.unfinished.copy() if positions is None else progress.unfinished & positions
    attempts = [attempt for attempt in progress.attempts.values() if attempt.position in doomed]
    for attempt in attempts:
        if attempt.verdict and attempt.verdict.state == CANCELLED:
            doomed.discard(attempt.position)
    state.changes.rows.spans += [
        SpanRow(job.id, start, stop, CANCELLED, reason, state.now, cause)
        for start, stop in doomed.ranges()
    ]
    if not doomed:
        return bool(attempts)
    state.changes.jobs[job.id] = job
    state.changes.urgent = True
    if positions is None:
        progress.reason = reason
    waiting = doomed - IdSet.of(attempt.position for attempt in attempts) if attempts else doomed
    if waiting:
        end_elements(state, job, waiting, CANCELLED, reason)
    for attempt in attempts:
        if attempt.position in doomed:
            end_attempt(state, attempt, Verdict(CANCELLED, reason, overrides=True))
    return True


def end_elements(
    state: State, job: Job, positions: IdSet, outcome: str, reason: str | None
) -> None:
    """End elements that have no attempt here. The caller has written their spans."""
    progress = job.progress
    if positions == progress.unfinished:  # far quicker, and very many jobs may end at once
        progress.unfinished, progress.ready = IdSet(), IdSet()
    for pending in filter(None, (progress.unfinished, progress.ready, *progress.gates.values())):
        pending.subtract(positions)
    for table in (progress.delayed, progress.tries):
        for position in [position for position in table if position in positions]:
            del table[position]
    progress.counts[outcome] = progress.counts.get(outcome, 0) + len(positions)
    state.changes.jobs[job.id] = job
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
    state.parked.discard(job.id)
    if job.template.indexes:
        state.record(final_state(job), progress.reason, job.id)
    if job.id in state.watchers or not state.dispatcher.waiting:
        state.changes.urgent = True


def final_state(job: Job) -> str:
    counts = job.progress.counts
    return next(outcome for outcome in WORST_FIRST if counts.get(outcome))
