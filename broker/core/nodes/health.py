"""Finding a node on which jobs fail at once while they succeed elsewhere.

Such a node frees its cores fastest, so it would be given, and would ruin, a whole ensemble. Quick
failures are therefore held back while they keep coming; any success on the node lets them go. A
streak too long for chance puts the node on trial: it gets no more work, and the failed elements run
again elsewhere, as probes. One probe that does better convicts the node, which is drained. If all
fail as fast, the jobs are at fault.
"""

from functools import partial

from nestor.broker.core.jobs.ending import conclude, end_attempt
from nestor.broker.core.model.job import Attempt, Member, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import members
from nestor.protocol.states import FAILED, INTERRUPTED

QUICK_SECONDS = 1.0
LONG_STREAK = 16  # unlikely on a good node, even if every other job fails
SHORT_STREAK = 3  # enough once the queue has run dry, if nothing ever worked on the node
EXCUSED_SECONDS = 5.0  # after an acquittal, such jobs are left to fail for this long


def holds(state: State, attempt: Attempt) -> bool:
    """Judge an attempt that ended on its own; True if it is now ours to conclude."""
    assert attempt.outcome and attempt.started_at is not None
    job, member = attempt.job, state.members[attempt.nodes[0]]
    accused = state.probes.pop((job.id, attempt.position), None) if state.probes else None
    if attempt.outcome.state != FAILED or attempt.outcome.at - attempt.started_at >= QUICK_SECONDS:
        if accused:
            _convict(state, accused)
        if state.fail_anywhere and attempt.tries.number == 1:
            state.fail_anywhere.discard(job.demand)
        member.last_success_at = state.now
        if member.quick_failures and not member.on_trial:
            _release(state, member)
        return False
    if accused and accused not in state.probes.values():
        _acquit(state, state.members[accused], attempt)
    spec = job.template.spec
    if accused or job.demand in state.fail_anywhere or spec.bound or len(attempt.nodes) > 1:
        return False
    if spec.max_running and spec.max_running < SHORT_STREAK:  # what is held counts as running
        return False
    _hold(state, member, attempt)
    return True


def _hold(state: State, member: Member, attempt: Attempt) -> None:
    streak = member.quick_failures
    streak.append(attempt)
    # Somebody may be waiting for a job that is alone.
    in_ensemble = len(streak) > 1 or attempt.job.template.indexes or state.dispatcher.waiting
    patience_seconds = QUICK_SECONDS if in_ensemble else QUICK_SECONDS / 2
    state.at(state.now + patience_seconds, partial(_decide, state, member, attempt))
    if len(streak) >= SHORT_STREAK and not any(map(_is_above_suspicion, _usable(state))):
        for each in _usable(state):
            if each.quick_failures:
                _acquit(state, each, attempt)
    elif len(streak) >= LONG_STREAK and not member.on_trial:
        _set_on_trial(state, member, True)


def _decide(state: State, member: Member, latest: Attempt) -> None:
    """No failure has followed `latest` for a while."""
    streak, node = member.quick_failures, member.vertex.name
    if not streak or streak[-1] is not latest:
        return
    never_worked = member.last_success_at < streak[0].job.submitted_at
    if node in state.drained or node in state.probes.values():
        _probe(state, member)
    elif not (member.on_trial or (never_worked and len(streak) >= SHORT_STREAK)):
        _release(state, member)
    elif member.present and not _has_survivor(state, member) and _has_witness(state, member):
        _set_on_trial(state, member, True)
        _probe(state, member)
        _watch_probes(state, member)
    else:
        _acquit(state, member, latest)


def _usable(state: State) -> list[Member]:
    vertices = state.dispatcher.graph.vertices  # a leader on a login node is not among them
    return [
        member
        for node, member in state.members.items()
        if member.present and node in vertices and node not in state.drained
    ]


def _is_above_suspicion(member: Member) -> bool:
    return not member.on_trial and len(member.quick_failures) < SHORT_STREAK


def _has_survivor(state: State, member: Member) -> bool:
    """Whether an attempt that started along with the failures, or after them, still runs."""
    earliest = (member.quick_failures[0].started_at or 0) - QUICK_SECONDS
    return any(
        earliest <= attempt.started_at <= state.now - QUICK_SECONDS / 2
        for attempt in member.attempts.values()
        if attempt.started_at is not None
    )


def _has_witness(state: State, accused: Member) -> bool:
    """Whether the jobs fit on other nodes that do well, or that are idle after a long streak."""
    job = accused.quick_failures[0].job
    witnesses = [
        member.vertex
        for member in filter(_is_above_suspicion, _usable(state))
        if member.last_success_at > job.submitted_at
        or any(attempt.job.template is job.template for attempt in member.attempts.values())
        or (accused.on_trial and not member.attempts)
    ]
    shape = accused.quick_failures[0].demand.shape
    return bool(witnesses) and not state.dispatcher.refusal(shape, state.blueprint(witnesses))


def _probe(state: State, member: Member) -> None:
    node = member.vertex.name
    streak, member.quick_failures = member.quick_failures, []
    for attempt in streak:
        if attempt.id in state.attempts:
            if member.on_trial:
                state.probes[attempt.job.id, attempt.position] = node
            reason = f"jobs fail at once on {node}: {attempt.outcome and attempt.outcome.reason}"
            end_attempt(state, attempt, Verdict(INTERRUPTED, reason, overrides=True, is_loss=True))


def _watch_probes(state: State, member: Member) -> None:
    """A probe that merely keeps running has done better, and cancelled ones prove nothing."""
    node = member.vertex.name
    for job_id, position in [key for key, accused in state.probes.items() if accused == node]:
        job = state.jobs.get(job_id)
        if job is None or position not in job.progress.unfinished:
            del state.probes[job_id, position]
            continue
        attempt = job.progress.attempts.get(position)
        if (
            attempt
            and attempt.open
            and state.now - (attempt.started_at or state.now) > QUICK_SECONDS
        ):
            _convict(state, node)
            return
    if node in state.probes.values():
        state.at(state.now + QUICK_SECONDS / 2, partial(_watch_probes, state, member))
    elif not member.quick_failures:
        _set_on_trial(state, member, False)


def _convict(state: State, node: str) -> None:
    state.probes = {key: accused for key, accused in state.probes.items() if accused != node}
    if state.members[node].on_trial:
        state.dispatcher.note_failure(node)
        members.set_drained(state, [node], "jobs fail at once here, and not elsewhere")


def _acquit(state: State, member: Member, evidence: Attempt) -> None:
    demand = evidence.job.demand
    if demand not in state.fail_anywhere:
        state.fail_anywhere.add(demand)
        state.at(state.now + EXCUSED_SECONDS, partial(state.fail_anywhere.discard, demand))
    _set_on_trial(state, member, False)
    _release(state, member)


def _release(state: State, member: Member) -> None:
    streak, member.quick_failures = member.quick_failures, []
    for attempt in streak:
        conclude(state, attempt)


def _set_on_trial(state: State, member: Member, on_trial: bool) -> None:
    member.on_trial = on_trial
    members.fence(state, member.vertex.name)


def adjourn(state: State) -> None:
    """End the trials that have no witness left, or their probes would wait for ever."""
    if not any(map(_is_above_suspicion, _usable(state))):
        for node in set(state.probes.values()):
            _set_on_trial(state, state.members[node], False)
        state.probes.clear()
