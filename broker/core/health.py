"""Finding a node on which jobs fail at once while they succeed elsewhere.

Such a node frees its cores fastest, so it would be given, and would ruin, a whole ensemble. Quick
failures are therefore held back for a moment. After a few in a row the node goes on trial: it gets
no more work, and if the other nodes are doing well the failed elements run again there, as probes.
A probe that does better convicts the node, which is drained. One that fails as fast acquits it.
"""

from functools import partial

from nestor.broker.core import members
from nestor.broker.core.ending import conclude, end_attempt
from nestor.broker.core.model import Attempt, Verdict
from nestor.broker.core.state import State
from nestor.protocol.states import FAILED, INTERRUPTED

QUICK_SECONDS = 1.0
FAILURES_BEFORE_TRIAL = 3


def holds(state: State, attempt: Attempt) -> bool:
    """Judge an attempt that ended on its own; True if it is now ours to conclude."""
    assert attempt.outcome and attempt.started_at is not None
    node, job = attempt.nodes[0], attempt.job
    member = state.members[node]
    quick_failure = (
        attempt.outcome.state == FAILED and attempt.outcome.at - attempt.started_at < QUICK_SECONDS
    )
    if state.probes and (accused := state.probes.pop((job.id, attempt.position), None)):
        _pass_sentence(state, accused, attempt, guilty=not quick_failure)
    if not quick_failure:
        state.fail_anywhere.discard(job.demand)
        member.quick_failures.clear()
        member.last_success_at = state.now
        return False
    in_ensemble = job.template.indexes or state.dispatcher.waiting or member.quick_failures
    excused = job.demand in state.fail_anywhere or job.template.spec.bound
    if excused or not in_ensemble or len(attempt.nodes) > 1:
        return False
    member.quick_failures.append(attempt)
    state.at(state.now + QUICK_SECONDS, partial(_decide, state, node, attempt))
    if len(member.quick_failures) >= FAILURES_BEFORE_TRIAL and not member.on_trial:
        member.on_trial = True
        members.fence(state, node)
    return True


def _decide(state: State, node: str, attempt: Attempt) -> None:
    member = state.members[node]
    if attempt.id not in state.attempts:
        return
    if node in state.drained or (member.on_trial and _others_do_well(state, node, attempt)):
        state.probes[attempt.job.id, attempt.position] = node
        reason = f"jobs fail at once on {node}: {attempt.outcome and attempt.outcome.reason}"
        end_attempt(state, attempt, Verdict(INTERRUPTED, reason, overrides=True, is_loss=True))
        return
    if member.on_trial:
        _pass_sentence(state, node, attempt, guilty=False)
    elif attempt in member.quick_failures:
        member.quick_failures.remove(attempt)
    conclude(state, attempt)


def _others_do_well(state: State, accused: str, attempt: Attempt) -> bool:
    witnesses = [
        member.vertex
        for name, member in state.members.items()
        if member.present
        and name != accused
        and name not in state.dispatcher.drained
        and len(member.quick_failures) < FAILURES_BEFORE_TRIAL
        and (member.attempts or member.last_success_at > attempt.job.submitted_at)
    ]
    shape = attempt.job.demand.shape
    return bool(witnesses) and not state.dispatcher.refusal(shape, state.blueprint(witnesses))


def _pass_sentence(state: State, node: str, evidence: Attempt, *, guilty: bool) -> None:
    member = state.members[node]
    if not member.on_trial:
        return
    member.on_trial = False
    member.quick_failures.clear()
    if guilty:
        state.dispatcher.note_failure(node)
        members.set_drained(state, [node], "jobs fail at once here, and not elsewhere")
    else:
        state.fail_anywhere.add(evidence.job.demand)
        members.fence(state, node)


def adjourn(state: State) -> None:
    """End the trials whose probes were cancelled."""
    for key in [key for key in state.probes if not _is_unfinished(state, *key)]:
        node = state.probes.pop(key)
        if node not in state.probes.values():
            state.members[node].on_trial = False
            members.fence(state, node)


def _is_unfinished(state: State, job: int, position: int) -> bool:
    return job in state.jobs and position in state.jobs[job].progress.unfinished
