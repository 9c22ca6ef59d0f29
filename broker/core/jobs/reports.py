"""What the nodes report. A report may come twice, and one about an unknown attempt is stale."""

from functools import partial

from nestor.broker.core.jobs.ending import conclude, end_attempt, give_up_resources, kill_parts
from nestor.broker.core.model.job import Attempt, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import health, members
from nestor.broker.core.parent import grants
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.orders import (
    Ended,
    EnterBarrier,
    OutputBegan,
    PassBarrier,
    Returned,
    Started,
    Synced,
)
from nestor.protocol.states import COMPLETED, FAILED, INTERRUPTED

# A site that ends an allocation may signal the tasks a little before the brokers. A result that
# looks like its doing is held this long, in case the instance is about to stop.
SUSPECT_SECONDS = 1.5
_REMEMBERED_DEMANDS = 4096

AttemptReport = Started | OutputBegan | Ended | Returned | EnterBarrier


def on_report(state: State, node: str, report: AttemptReport) -> None:
    attempt = state.members[node].attempts.get(report.attempt)
    if attempt is None:
        _on_stale(state, node, report)
    elif type(report) is Started:
        _on_started(state, attempt, report)
    elif type(report) is Ended:
        on_ended(state, attempt, node, report)
    elif type(report) is OutputBegan:
        attempt.output[node] = (report.segment, report.offset, None)
        state.touch(attempt)
    elif type(report) is EnterBarrier:
        _on_barrier(state, attempt, node, report)
    else:
        on_ended(state, attempt, node, Ended(attempt.id, state.now, INTERRUPTED))


def _on_stale(state: State, node: str, report: AttemptReport) -> None:
    strays = state.members[node].strays
    if report.attempt in strays and isinstance(report, Ended | Returned):
        strays.remove(report.attempt)
        state.outbox[node].append(Synced((report.attempt,)))
        members.fence(state, node)


def _on_started(state: State, attempt: Attempt, report: Started) -> None:
    if attempt.started_at is not None:
        return
    job, progress = attempt.job, attempt.job.progress
    attempt.started_at = at = max(report.at, job.submitted_at)
    progress.running += 1
    if progress.started_at is None:
        progress.started_at = at
    if job.id in state.watchers:
        state.changes.urgent = True
    if attempt.collected:
        state.collecting[attempt], state.collector_is_due = None, True
    state.touch(attempt)
    known = progress.tries.get(attempt.position)
    if known and known.number == attempt.tries.number:
        return  # it was adopted from a leader that had recorded its start
    index = job.template.index(attempt.position)
    state.changes.rows.events.append((at, job.id, index, "started", where(attempt)))


def where(attempt: Attempt) -> str:
    return attempt.nodes[0] if len(attempt.nodes) == 1 else compress(attempt.nodes)


def on_ended(state: State, attempt: Attempt, node: str, report: Ended) -> None:
    del state.members[node].attempts[attempt.id]
    attempt.open.remove(node)
    attempt.cpu_seconds += report.cpu_seconds
    if report.max_rss_bytes:
        attempt.max_rss_bytes = max(attempt.max_rss_bytes or 0, report.max_rss_bytes)
    if report.output_bytes:
        attempt.output[node] = (*attempt.output.get(node, ("", 0))[:2], report.output_bytes)
    _weigh_part(state, attempt, node, report)
    if attempt.open:
        return
    attempt.ended_at = max(report.at, attempt.started_at or 0)
    give_up_resources(state, attempt, state.attempts.get(report.successor))
    outcome = attempt.outcome or report
    if attempt.verdict or attempt.started_at is None:
        conclude(state, attempt)
        return
    _learn_duration(state, attempt, attempt.ended_at - attempt.started_at)
    if outcome.suspect and outcome.state in (COMPLETED, FAILED):
        state.at(state.now + SUSPECT_SECONDS, partial(conclude, state, attempt))
    elif len(state.members) == 1 or not health.holds(state, attempt):
        conclude(state, attempt)


def _weigh_part(state: State, attempt: Attempt, node: str, report: Ended) -> None:
    """Take a part's result into the attempt's, and end the other parts if that settles it."""
    spec, known = attempt.job.template.spec, attempt.outcome
    one_process = attempt.is_one_process
    given_back = attempt.tenancy and node in attempt.tenancy.dismissed
    if (one_process or given_back) and node != attempt.nodes[0]:
        if attempt.doomed:
            return  # the process has ended, and this part was only its company
        if spec.child or given_back:
            grants.on_node_left(state, attempt, node, report)
            return
    if known is None or known.state == COMPLETED:
        keeps_reason = known and known.reason and report.state == COMPLETED
        attempt.outcome = known if keeps_reason else report
        if attempt.doomed:
            kill_parts(state, attempt)


def _learn_duration(state: State, attempt: Attempt, seconds: float) -> None:
    typical = state.typical_seconds
    if len(typical) >= _REMEMBERED_DEMANDS:
        typical.clear()
    demand = attempt.job.demand
    typical[demand] = 0.75 * typical.get(demand, seconds) + 0.25 * seconds


def _on_barrier(state: State, attempt: Attempt, node: str, report: EnterBarrier) -> None:
    entered = attempt.barrier = attempt.barrier or {}
    entered[node] = (report.number, report.puts)
    if len(entered) < len(attempt.nodes):
        return
    attempt.barrier = None
    if any(number != report.number for number, _ in entered.values()):
        verdict = Verdict(INTERRUPTED, "its start-up messages were lost", overrides=True)
        end_attempt(state, attempt, verdict)
        return
    puts = {key: value for _, part in entered.values() for key, value in part.items()}
    for member in attempt.nodes:
        state.outbox[member].append(PassBarrier(attempt.id, puts))
