"""Turning the scheduler's decisions into attempts."""

from functools import partial

from nestor.broker.core.jobs import launches, subsets
from nestor.broker.core.jobs.ending import end_attempt
from nestor.broker.core.jobs.queueing import avoid, rank
from nestor.broker.core.jobs.successors import successor_comes_first
from nestor.broker.core.model.job import Attempt, Job, Subset, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants, grow
from nestor.broker.core.parent.grant import Tenancy
from nestor.protocol.invocation import file_patterns
from nestor.protocol.orders import Signal
from nestor.protocol.states import INTERRUPTED
from nestor.scheduler_plugins.engine.dispatcher import Preempt, Running
from nestor.storage.jobs.loading import Tries

# Attempts stand by only behind short ones, and for about this long. That hides the round trip
# where it matters, and bounds how far a node can run ahead of the scheduler's latest order.
SHORT_SECONDS = 0.1
STANDBY_SECONDS = 0.06
MAX_STANDBY_A_SEAT = 48

_FIRST_TRY = Tries(1, 0, 0)


def dispatch(state: State) -> None:
    avoiding = []
    for decision in state.dispatcher.schedule(state.now):
        if isinstance(decision, Preempt):
            verdict = Verdict(INTERRUPTED, f"preempted by job {decision.by.id}")
            for victim in decision.victims:
                end_attempt(state, victim.owner, verdict)
        elif isinstance(decision, Running) and isinstance(decision.job, Job):
            _start(state, decision.job, decision.job.progress.ready.pop_lowest(), decision)
            if decision.job.avoid:
                avoiding.append(decision.job)
        elif isinstance(decision, Running) and isinstance(decision.job, Subset):
            _start(state, decision.job.job, subsets.take(decision.job), decision)
        else:
            grow.on_decision(state, decision)
    for job in avoiding:
        avoid(state, job, frozenset())
    while state.hungry:
        _top_up(state, state.hungry.pop())
    while state.dispatcher.faults:
        state.plugin_fault = state.dispatcher.faults.pop(0)
        state.record("plugin-fault", state.plugin_fault)


def _start(state: State, job: Job, position: int, run: Running) -> None:
    attempt = _next_attempt(state, job, position, run.allocation.nodes)
    attempt.run, run.owner = run, attempt
    if not (job.id in state.watchers and successor_comes_first(state, job)):
        attempt.lane = job.template.lane
    if attempt.lane:
        attempt.lane.seats[attempt.nodes[0]] += 1
        state.hungry.add(attempt.nodes[0])
    spec, horizon = job.template.spec, state.dispatcher.horizon
    if spec.warning and run.time_limit is None and horizon is not None:
        number, seconds = spec.warning
        state.at(max(horizon - seconds, state.now + 1), partial(signal, state, attempt, number))
    if spec.child:
        attempt.tenancy = Tenancy(version=0)
        grants.revise(state, attempt, start_on=attempt.nodes)
    else:
        launches.send_launches(state, attempt, attempt.nodes)


def signal(state: State, attempt: Attempt, number: int) -> None:
    for node in attempt.commanded_nodes:
        state.outbox[node].append(Signal(attempt.id, number))


def _next_attempt(state: State, job: Job, position: int, nodes: tuple[str, ...]) -> Attempt:
    before = job.progress.tries.get(position)
    tries = Tries(before.number + 1, before.failures, before.losses) if before else _FIRST_TRY
    attempt = Attempt(state.new_id(), job, position, tries, nodes)
    if job.template.spec.output or job.template.spec.error:
        attempt.collected = _collected_streams(attempt)
    return register(state, attempt)


def _collected_streams(attempt: Attempt) -> tuple[int, ...]:
    """Those whose files may have other writers, so that the leader has to write them."""
    template = attempt.job.template
    if template.spec.append or (len(attempt.nodes) > 1 and not attempt.is_one_process):
        return tuple(file_patterns(template.spec))
    return tuple(template.shared_streams)


def register(state: State, attempt: Attempt) -> Attempt:
    state.attempts[attempt.id] = attempt.job.progress.attempts[attempt.position] = attempt
    for node in attempt.nodes:
        state.members[node].attempts[attempt.id] = attempt
    if attempt.job.template.spec.child and attempt.job.template.spec.child.maximum:
        state.elastic[attempt] = None
    return attempt


def _top_up(state: State, node: str) -> None:
    """Queue the jobs at the head on a node, behind short attempts of their own shape."""
    dispatcher = state.dispatcher
    job = dispatcher.head()
    while isinstance(job, Job) and (lane := job.template.lane) and lane.seats.get(node):
        typical_seconds = state.typical_seconds.get(job.demand, SHORT_SECONDS)
        if typical_seconds >= SHORT_SECONDS or node in dispatcher.drained or state.draining:
            return
        depth = min(int(STANDBY_SECONDS / (typical_seconds + 1e-6)) + 1, MAX_STANDBY_A_SEAT)
        offered = job.count
        taken = min(lane.seats[node] * depth - lane.standby[node], offered)
        if taken <= 0:
            return
        dispatcher.offer(job, offered - taken)
        following = dispatcher.head()
        is_last = not (isinstance(following, Job) and following.template.lane is lane)
        if is_last or (job.id in state.watchers and successor_comes_first(state, job)):
            # One stays in the queue, or what is behind it could pass those that stand by.
            taken, following = taken - 1, None
            dispatcher.offer(job, offered - taken)
        for _ in range(taken):
            attempt = _next_attempt(state, job, job.progress.ready.pop_lowest(), (node,))
            attempt.lane, attempt.standing_by = lane, True
            launches.send(state, job, node, launches.describe(state, attempt))
        lane.standby[node] += taken
        state.last_standby = rank(job)
        job = following
