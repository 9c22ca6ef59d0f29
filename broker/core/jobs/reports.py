"""What nodes report of an attempt's parts. A new session repeats those not yet synced."""

from functools import partial

from nestor.broker.core.jobs import ending, output_files, placing, standby
from nestor.broker.core.jobs.successors import successor_comes_first
from nestor.broker.core.model.attempt import EXIT, HOLDING_RESOURCES, START, Attempt, KillReason
from nestor.broker.core.model.state import State
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.orders import Ended, EnterBarrier, OutputBegan, PassBarrier, Started
from nestor.protocol.states import COMPLETED, FAILED, INTERRUPTED
from nestor.scheduler_plugins.engine.dispatcher import Running

# A site that ends an allocation may signal the tasks a little before the brokers. An outcome that
# looks like its doing is held this long, in case the instance is about to stop.
SUSPECT_SECONDS = 1.5


def on_started(state: State, attempt: Attempt, report: Started) -> None:
    if attempt.started_at is not None:
        return
    if attempt.stands_by:  # it has followed an attempt that this leader does not count
        placing.place(state, attempt, None)
    attempt.transition(START)
    job, progress = attempt.job, attempt.progress
    attempt.started_at = at = max(report.at, job.submitted_at)
    progress.running += 1
    if progress.started_at is None:
        progress.started_at = at
    if job.id in state.dependents:
        state.changes.is_urgent = True
    if attempt.collected:
        output_files.copy(state, attempt)
    state.save_attempt(attempt)
    known = progress.tries.get(attempt.position)
    if known and known.number == attempt.tries.number:
        return  # it was adopted from a leader that had recorded its start
    state.changes.rows.events.append((at, job.id, attempt.index, "started", where(attempt)))


def where(attempt: Attempt) -> str:
    return attempt.nodes[0] if len(attempt.nodes) == 1 else compress(attempt.nodes)


def on_output_began(state: State, attempt: Attempt, node: str, report: OutputBegan) -> None:
    attempt.output[node] = (report.segment, report.offset, None)
    state.save_attempt(attempt)
    if attempt.collected and attempt.started_at is not None:
        output_files.copy(state, attempt)


def on_barrier(state: State, attempt: Attempt, node: str, report: EnterBarrier) -> None:
    entered = attempt.barrier = attempt.barrier or {}
    entered[node] = (report.number, report.puts)
    if len(entered) < len(attempt.nodes):
        return
    attempt.barrier = None
    if any(number != report.number for number, _ in entered.values()):
        reason = KillReason(INTERRUPTED, "its start-up messages were lost", overrides=True)
        ending.kill(state, attempt, reason)
        return
    puts = {key: value for _, part in entered.values() for key, value in part.items()}
    for each in attempt.nodes:
        state.send(each, PassBarrier(attempt.id, puts))


def drop_part(
    state: State, attempt: Attempt, node: str, text: str | None, why: KillReason | None = None
) -> None:
    """End a part of which no `Ended` will come."""
    end_part(state, attempt, node, Ended(attempt.id, state.now, INTERRUPTED, reason=text), why)


def end_part(
    state: State, attempt: Attempt, node: str, report: Ended, why: KillReason | None = None
) -> None:
    """The one way in which a part ends, and with its last part an attempt."""
    del state.nodes[node].attempts[attempt.id]
    attempt.open_nodes.remove(node)
    attempt.cpu_seconds += report.cpu_seconds
    if report.max_rss_bytes:
        attempt.max_rss_bytes = max(attempt.max_rss_bytes or 0, report.max_rss_bytes)
    if report.output_bytes:
        attempt.output[node] = (*attempt.output.get(node, ("", 0))[:2], report.output_bytes)
    is_first = node == attempt.nodes[0]
    if is_first or not any(hook(attempt, node, report) for hook in state.hooks.takes_part_end):
        attempt.kill_reason = attempt.kill_reason or why
        if is_first or not (attempt.is_one_process and attempt.is_being_killed):
            _take_outcome(state, attempt, report)
    if not attempt.open_nodes:
        _exit(state, attempt, report)


def _take_outcome(state: State, attempt: Attempt, report: Ended) -> None:
    """Take a part's outcome into the attempt's, and kill the other parts if that settles it."""
    known = attempt.outcome
    if known is None or known.state == COMPLETED:
        keeps_reason = known and known.reason and report.state == COMPLETED
        attempt.outcome = known if keeps_reason else report
        if attempt.open_nodes and (report.state != COMPLETED or attempt.is_one_process):
            ending.kill_parts(state, attempt)


def _exit(state: State, attempt: Attempt, report: Ended) -> None:
    if queue := attempt.standby_queue:
        counts = queue.running if attempt.state in HOLDING_RESOURCES else queue.waiting
        counts[attempt.nodes[0]] -= 1
    attempt.transition(EXIT)
    attempt.ended_at = at = max(report.at, attempt.started_at or 0)
    if attempt.warning_timer:
        state.timers.cancel(attempt.warning_timer)
    run, attempt.run = attempt.run, None
    successor = state.attempts.get(report.successor)
    if successor and successor.stands_by:
        placing.place(state, successor, run and state.dispatcher.hand_over(run, successor.job, at))
    elif run:
        _release(state, attempt, run)
    for on_exit in state.hooks.exited:
        on_exit(attempt)
    if attempt.kill_reason is None and attempt.started_at is not None:
        standby.learn_duration(state, attempt.job, at - attempt.started_at)
        outcome = attempt.outcome or report
        if outcome.suspect and outcome.state in (COMPLETED, FAILED):
            state.timers.at(state.now + SUSPECT_SECONDS, partial(ending.conclude, state, attempt))
            return
        for holds in state.hooks.holds_outcome:
            if holds(attempt):
                return
    ending.conclude(state, attempt)


def _release(state: State, attempt: Attempt, run: Running) -> None:
    """Free an attempt's resources now, or with the commit that makes its successor ready."""
    job, outcome = attempt.job, attempt.outcome
    has_finished = not attempt.kill_reason and outcome is not None and outcome.state != INTERRUPTED
    release = partial(state.dispatcher.release, run, state.now, finished=has_finished)
    # What an attempt held as a grant, or may have to yield, cannot outlast it.
    may_be_kept = has_finished and not (attempt.has_grant or job.demand.preemptible)
    if may_be_kept and successor_comes_first(state, job):
        state.save_attempt(attempt)
        state.after_commit(release)
    else:
        release()
