"""Consent, on the parent's side: a running job asks for more, and the scheduler decides."""

from nestor.broker.core.model.job import Attempt, Job
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants
from nestor.broker.core.parent.grant import GrowRequest
from nestor.protocol.holdings import Grow
from nestor.resources.allocation import Allocation
from nestor.scheduler_plugins.engine.dispatcher import Demand, Denied, Running


def ask(state: State, attempt: Attempt, grow: Grow) -> GrowRequest:
    """Queue a request for the scheduler's consent."""
    tenancy, run = grants.tenancy_of(state, attempt), attempt.run
    assert run
    withdraw(state, attempt, grow.token, "it was asked again")
    time_left = None
    if grow.seconds and run.time_limit is not None:
        time_left = run.started_at + run.time_limit + grow.seconds - state.now
    demand = Demand(grow.shape, time_left, attempt.job.demand.priority)
    request = GrowRequest(attempt, grow, demand, state.now)
    if grow.token in tenancy.applied:
        request.granted = True
    elif grow.seconds and run.time_limit is None:
        grants.deny(state, request, "it has no time limit of its own, and ends with its parent")
    elif grow.version is not None and grow.version < tenancy.last_loss:
        grants.deny(state, request, "it has just lost a node; ask again")
    elif objection := _objection(attempt, Allocation()):
        grants.deny(state, request, objection)
    else:
        request.place = next(reversed(state.jobs)) + 0.5  # behind those that already wait
        state.grow_requests[request] = None
        state.dispatcher.offer(request, 1)
        if request.expires_at is not None:
            state.at(request.expires_at, lambda: None)
    return request


def withdraw(state: State, attempt: Attempt, token: bytes, reason: str) -> None:
    for request in state.grow_requests:
        if request.attempt is attempt and request.grow.token == token:
            grants.deny(state, request, reason)


def on_decision(state: State, decision: Running | Denied) -> None:
    request = decision.job
    assert isinstance(request, GrowRequest)
    if isinstance(decision, Denied):
        grants.deny(state, request, decision.reason)
        return
    attempt, extra = request.attempt, decision.allocation
    if objection := _objection(attempt, extra) or _extend(state, request):
        state.dispatcher.release(decision, state.now, finished=False)
        grants.deny(state, request, objection)
        return
    assert attempt.tenancy and attempt.run
    state.dispatcher.merge(attempt.run, decision)
    new = tuple(node for node in extra.nodes if node not in attempt.open)
    attempt.nodes += tuple(node for node in new if node not in attempt.nodes)
    attempt.open.update(new)
    attempt.has_grown |= bool(new)
    for node in new:
        state.members[node].attempts[attempt.id] = attempt
    request.granted = True
    grants.note_token(attempt.tenancy, request.grow.token)
    state.record("grown", grants.describe(extra, request.grow.seconds), request.id)
    grants.revise(state, attempt, start_on=new)


def _objection(attempt: Attempt, extra: Allocation) -> str | None:
    """What stands in the way, whatever the scheduler thinks."""
    tenancy = attempt.tenancy
    assert tenancy
    if attempt.run is None or attempt.doomed:
        return "the job is ending"
    if tenancy.reclaimed_to is not None:
        return "the parent is recalling resources for its own queue"
    touched = {*extra.nodes, *(account.vertex for account in extra.charges)}
    if touched & {*tenancy.dismissed, *tenancy.leaving.nodes}:
        return "the job is leaving the nodes that were free; ask again"
    is_spread = len(attempt.nodes) > 1 and not attempt.is_one_process
    if is_spread and not attempt.open.issuperset(extra.nodes):
        return "a job with tasks on several nodes gets more nodes only if it has --once"
    if (limits := grants.elasticity(attempt, extra)) and limits.units > limits.maximum:
        return f"that would pass its elastic maximum of {limits.maximum}"
    return None


def _extend(state: State, request: GrowRequest) -> str | None:
    """Give more time, unless that delays the head: no scheduler sees time as a resource."""
    dispatcher, run, seconds = state.dispatcher, request.grows, request.grow.seconds
    assert run
    if not seconds or (before := run.time_limit) is None:
        return None
    if dispatcher.horizon is not None and run.started_at + before + seconds > dispatcher.horizon:
        return "the parent ends before that"
    if isinstance(head := dispatcher.blocked(), Job):
        promised = dispatcher.explain(head, state.now).expected_start
        dispatcher.extend(run, before + seconds)
        start = dispatcher.explain(head, state.now).expected_start
        dispatcher.extend(run, before)
        if promised is not None and (start is None or start > promised):
            return f"more time would delay job {head.id}, which is next in the parent's queue"
    grants.set_time_limit(state, request.attempt, before + seconds)
    return None
