"""Consent, on the parent's side: a running job asks for more, and the scheduler decides.

A request that is not granted at once waits, or runs out of time, or is denied because it could
never be met here. Before any denial, an instance that has a parent asks that for what it lacks.
"""

from nestor.broker.core.child.child import Child
from nestor.broker.core.jobs import control
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes.nodes import Nodes
from nestor.broker.core.parent import shortfall
from nestor.broker.core.parent.grant import Grant
from nestor.broker.core.parent.grants import Grants
from nestor.broker.core.parent.grow_request import GrowRequest
from nestor.protocol.holdings import Grow
from nestor.resources.allocation import Allocation
from nestor.resources.summary import describe
from nestor.scheduler_plugins.engine.dispatcher import Denied, Running

# First for what seems to be missing and then, if that did not help, for all that was requested.
TIMES_PASSED_UP = 2


class GrowRequests:
    def __init__(self, state: State, nodes: Nodes, grants: Grants, child: Child | None) -> None:
        self.undecided: dict[GrowRequest, None] = {}
        self._state = state
        self._nodes = nodes
        self._grants = grants
        self._child = child  # that this instance is

    def add(self, grant: Grant, grow: Grow) -> GrowRequest:
        """Queue a request behind the jobs that already wait, unless its answer is clear."""
        state = self._state
        self.deny_each(grant, "it was asked again", grow.token)
        request = GrowRequest(grant, grow, state.now)
        if grow.token in grant.applied:
            request.is_granted = True
        elif grow.seconds and grant.run.time_limit is None:
            self.deny(request, "it has no time limit of its own, and ends with its parent")
        elif objection := request.objection(Allocation()):
            self.deny(request, objection)
        else:
            request.place = state.last_job_id + 0.5  # a job's place in the queue is its id
            self.undecided[request] = None
            state.dispatcher.offer(request, 1)
            if request.expires_at is not None:
                request.timer = state.timers.turn_at(request.expires_at)
        return request

    def on_decision(self, decision: Running | Denied) -> None:
        request = decision.job
        assert isinstance(request, GrowRequest)
        if isinstance(decision, Denied):
            self.deny(request, decision.reason)
        elif objection := request.objection(decision.allocation) or self._add_time(request):
            self._state.dispatcher.release(decision, self._state.now, finished=False)
            self.deny(request, objection)
        else:
            self._grant(request, decision)

    def advance(self) -> None:
        """Look after the requests that the scheduler has left waiting."""
        for request in list(self.undecided):
            if objection := request.objection(Allocation()) or self._pursue(request):
                self.deny(request, objection)

    def deny(self, request: GrowRequest, reason: str) -> None:
        if request.is_decided:
            return
        state, grant = self._state, request.grant
        state.dispatcher.offer(request, 0)
        request.denial = reason
        self._close(request)
        if not (request.grow.automatic and reason == grant.last_denial):
            state.record("grow-denied", reason, request.id)
        grant.last_denial = reason

    def deny_each(self, grant: Grant, reason: str, token: bytes | None = None) -> None:
        for request in list(self.undecided):
            if request.grant is grant and token in (None, request.grow.token):
                self.deny(request, reason)

    def _grant(self, request: GrowRequest, extra: Running) -> None:
        state, grant, attempt = self._state, request.grant, request.grant.attempt
        added = extra.allocation
        state.dispatcher.merge(grant.run, extra)
        new = [node for node in added.nodes if node not in attempt.open_nodes]
        attempt.nodes += tuple(node for node in new if node not in attempt.nodes)
        attempt.open_nodes.update(new)
        attempt.is_one_process |= bool(new)
        for node in new:
            state.nodes[node].attempts[attempt.id] = attempt
        request.is_granted, grant.last_denial = True, None
        self._close(request)
        grant.note_token(request.grow.token)
        state.record("grown", describe(added, request.grow.seconds), request.id)
        self._grants.revise(grant, start_on=new)

    def _close(self, request: GrowRequest) -> None:
        self.undecided.pop(request, None)
        self._state.timers.cancel(request.timer)
        self._state.timers.turn_at(self._state.now)  # it may have been in another job's way
        for pending in request.passed_up:
            assert self._child
            self._child.grant.withdraw(pending)

    def _add_time(self, request: GrowRequest) -> str | None:
        """Give more time, unless that delays the head: no scheduler sees time as a resource."""
        state, dispatcher, run = self._state, self._state.dispatcher, request.grant.run
        if not request.grow.seconds or (before := run.time_limit) is None:
            return None
        after = before + request.grow.seconds
        if dispatcher.horizon is not None and run.started_at + after > dispatcher.horizon:
            return "the parent ends before that"
        if isinstance(head := dispatcher.blocked(), Job):
            promised = dispatcher.explain(head, state.now).expected_start
            dispatcher.extend(run, after)
            start = dispatcher.explain(head, state.now).expected_start
            dispatcher.extend(run, before)
            if promised is not None and (start is None or start > promised):
                return f"more time would delay job {head.id}, which is next in the parent's queue"
        control.set_time_limit(state, run, after)
        return None

    def _pursue(self, request: GrowRequest) -> str | None:
        """Pass a request up if that may help. Returns why it should be denied, if it should."""
        state, child = self._state, self._child
        latest = request.passed_up[-1] if request.passed_up else None
        if latest and not latest.is_done:
            return None
        # A graph that is about to change proves nothing.
        if not self._nodes.graph_is_stale and (child is None or child.grant.has_joined):
            grows_anyway = bool(request.grow.automatic and child and child.elastic.may_grow)
            lack = shortfall.lack_of_time(state, request) or (
                None if grows_anyway else shortfall.lack_of_resources(state, request)
            )
            if child and _may_pass_up(request) and (lack or state.dispatcher.blocked() is request):
                request.passed_up.append(child.grant.grow(shortfall.for_parent(state, request)))
                return None
            if lack:
                return (latest and latest.denial) or lack
        if request.expires_at is not None and state.now >= request.expires_at:
            reason = state.dispatcher.explain(request, state.now).reason
            return f"it was not granted in time: {reason}"
        return None


def _may_pass_up(request: GrowRequest) -> bool:
    if request.grow.automatic or len(request.passed_up) >= TIMES_PASSED_UP:
        return False
    return not any(pending.denial for pending in request.passed_up)
