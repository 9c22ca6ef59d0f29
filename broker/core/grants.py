"""Consent, on the parent's side: the record of what a running job holds, and how it changes.

This record is the truth. A new version is synced before the job hears of it, and resources are
freed only once the job has given them back, or has no process left on their node. Every change
names the request that caused it, so a request that is repeated after a crash applies once.
"""

from functools import partial

from nestor.broker.core import launches
from nestor.broker.core.ending import kill_parts
from nestor.broker.core.model import Attempt, GrowRequest, Tenancy
from nestor.broker.core.state import State
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import Elasticity, Holdings
from nestor.protocol.hostlist import compress
from nestor.protocol.orders import Ended, Kill, LeaveLane, Limit, Synced
from nestor.protocol.quantities import format_duration
from nestor.protocol.shape import Shape
from nestor.protocol.wire import pack
from nestor.resources.allocation import CORE, Allocation
from nestor.scheduler_plugins.dispatcher import Demand, Denied, Dispatcher, Running

# A child stops this long before its own time limit, or a tenth of the limit if that is less.
CHILD_STOP_BEFORE_SECONDS = 10.0
NOTHING = Shape(tasks=0)


def tenancy_of(state: State, attempt: Attempt) -> Tenancy:
    if attempt.run is None:
        raise RefusedError(f"job {attempt.job.id} is not running")
    if attempt.tenancy is None:
        attempt.tenancy = Tenancy(synced_version=1)
        if attempt.lane:  # its seat is no longer like the others
            attempt.lane.seats[attempt.nodes[0]] -= 1
            attempt.lane = None
            state.outbox[attempt.nodes[0]].append(LeaveLane(attempt.id))
    return attempt.tenancy


def holdings(state: State, attempt: Attempt) -> Holdings:
    tenancy, run = tenancy_of(state, attempt), attempt.run
    assert run
    horizon = end_time = state.dispatcher.horizon
    if run.time_limit is not None:
        end_time = min(run.started_at + run.time_limit, end_time or float("inf"))
        horizon = end_time - min(CHILD_STOP_BEFORE_SECONDS, run.time_limit / 10)
    kept = run.allocation - tenancy.leaving
    kept -= kept.on(tenancy.dismissed)
    return Holdings(
        tenancy.version,
        state.dispatcher.graph.grant(kept).pack(),
        end_time,
        horizon,
        attempt.verdict.state if attempt.verdict else None,
        elasticity(attempt),
    )


def elasticity(attempt: Attempt) -> Elasticity | None:
    spec, tenancy, run = attempt.job.template.spec, attempt.tenancy, attempt.run
    if not (spec.child and spec.child.maximum and tenancy and run):
        return None
    shape = spec.shape
    shared = shape._replace(io=(), pools=())  # bandwidth and pools are for the job as a whole
    if shape.nodes:
        unit = shared._replace(nodes=1, tasks=shape.tasks // shape.nodes)
        units, minimum = len(run.allocation.nodes) - len(tenancy.dismissed), shape.nodes
    else:
        unit = shared._replace(tasks=1)
        units, minimum = int(run.allocation.totals()[CORE]) // shape.cores_per_task, shape.tasks
    return Elasticity(unit, units, minimum, spec.child.maximum, tenancy.recalled_to)


def revise(state: State, attempt: Attempt, start_on: tuple[str, ...] = ()) -> None:
    """Record a new version. The job hears of it, and new nodes start, once that is synced."""
    tenancy, run = attempt.tenancy, attempt.run
    assert tenancy and run
    tenancy.version += 1
    kept = run.allocation - run.allocation.on(tenancy.dismissed)
    record = (tenancy.version, kept.pack(), run.time_limit, tenancy.last_request)
    state.changes.rows.grants[attempt.job.id] = pack(record)
    state.changes.jobs[attempt.job.id] = attempt.job
    state.changes.once_synced.append(partial(_announce, state, attempt, tenancy.version, start_on))
    state.changes.urgent = True


def _announce(state: State, attempt: Attempt, version: int, start_on: tuple[str, ...]) -> None:
    assert attempt.tenancy
    attempt.tenancy.synced_version = version
    if nodes := tuple(node for node in start_on if node in attempt.open):
        launches.send_launches(state, attempt, nodes)
        if attempt.doomed:
            kill_parts(state, attempt)  # the first order to do so found nothing to kill


# Growing


def ask_to_grow(
    state: State, attempt: Attempt, token: bytes, shape: Shape, seconds: float
) -> GrowRequest:
    """Queue a request for the scheduler's consent. A job has one at a time: the latest."""
    tenancy, run = tenancy_of(state, attempt), attempt.run
    assert run
    if seconds and run.time_limit is None:
        raise RefusedError(f"job {attempt.job.id} has no time limit of its own to extend")
    if not attempt.is_one_process and len(attempt.nodes) > 1:
        raise RefusedError("a job with tasks on several nodes grows only if it has --once")
    withdraw(state, attempt, "it was replaced by a later request")
    left = None if run.time_limit is None else run.started_at + run.time_limit - state.now
    demand = Demand(shape, left and max(left + seconds, 0), attempt.job.demand.priority)
    request = GrowRequest(attempt, demand, state.now, token, seconds)
    if token == tenancy.last_request:
        request.granted = True
    else:
        tenancy.request = request
        request.place = next(reversed(state.jobs)) + 0.5  # behind those that already wait
        state.dispatcher.offer(request, 1)
    return request


def lack(state: State, request: GrowRequest) -> str | None:
    """Why this instance could not grant a request even if it had no other job."""
    dispatcher, run = state.dispatcher, request.grows
    assert run
    limit, horizon = request.demand.time_limit, dispatcher.horizon
    if request.seconds and limit and horizon and state.now + limit > horizon:
        return f"the parent has only {format_duration(round(horizon - state.now))} left"
    shape = request.demand.shape
    if shape.tasks and shape.cores_per_task:
        rest = run.allocation.on(run.allocation.nodes) if shape.exclusive else run.allocation
        return dispatcher.refusal(shape, dispatcher.graph.without(rest))
    return dispatcher.refusal(shape)


def withdraw(state: State, attempt: Attempt, reason: str) -> None:
    if attempt.tenancy and (request := attempt.tenancy.request):
        attempt.tenancy.request = None
        state.dispatcher.offer(request, 0)
        request.denial = reason
        state.record("grow-denied", reason, attempt.job.id)


def on_decision(state: State, decision: Running | Denied) -> None:
    request = decision.job
    assert isinstance(request, GrowRequest)
    attempt = request.attempt
    if isinstance(decision, Denied):
        withdraw(state, attempt, decision.reason)
        return
    tenancy, run = attempt.tenancy, attempt.run
    assert tenancy and run
    if attempt.doomed or not set(decision.allocation.nodes).isdisjoint(tenancy.dismissed):
        state.dispatcher.release(decision, state.now, finished=False)
        withdraw(state, attempt, "the job is leaving the nodes that were free")
        return
    tenancy.request, tenancy.last_request, request.granted = None, request.token, True
    detail = describe(decision.allocation)
    state.dispatcher.merge(run, decision)
    if request.seconds and run.time_limit is not None:
        set_time_limit(state, attempt, run.time_limit + request.seconds)
        detail = " and ".join(filter(None, (detail, format_duration(request.seconds))))
    new = tuple(node for node in run.allocation.nodes if node not in attempt.open)
    attempt.nodes += tuple(node for node in new if node not in attempt.nodes)
    attempt.open.update(new)
    attempt.has_grown = True
    for node in new:
        state.members[node].attempts[attempt.id] = attempt
    state.record("grown", detail, attempt.job.id)
    revise(state, attempt, start_on=new)


def set_time_limit(state: State, attempt: Attempt, time_limit: float | None) -> None:
    assert attempt.run
    state.dispatcher.extend(attempt.run, time_limit)
    for node in attempt.commanded_nodes:
        state.outbox[node].append(Limit(attempt.id, time_limit))


# Shrinking


def take_back(
    state: State, attempt: Attempt, token: bytes, given: Allocation, seconds: float = 0
) -> None:
    """A job has stopped using these resources."""
    tenancy, run = tenancy_of(state, attempt), attempt.run
    assert run
    if token == tenancy.last_request:
        return
    kept = run.allocation - given
    if attempt.nodes[0] not in kept.nodes:
        raise RefusedError("a job keeps a core on its first node; give back less")
    if seconds:
        if run.time_limit is None or run.started_at + run.time_limit - seconds <= state.now:
            raise RefusedError(f"job {attempt.job.id} does not have that much time of its own left")
        set_time_limit(state, attempt, run.time_limit - seconds)
    tenancy.last_request, tenancy.leaving = token, Allocation()
    # The broker on a node that is given back still has to go; its cores follow when it has.
    left = [node for node in run.allocation.nodes if node not in kept.nodes]
    state.dispatcher.resize(run, kept + run.allocation.on(left))
    for node in left:
        tenancy.dismissed.add(node)
        state.outbox[node].append(Kill(attempt.id, state.settings.grace_seconds))
    if (now := elasticity(attempt)) and now.units <= (tenancy.recalled_to or 0):
        tenancy.recalled_to = None
    detail = " and ".join(
        filter(None, (describe(given), format_duration(seconds) if seconds else ""))
    )
    state.record("shrunk", detail, attempt.job.id)
    revise(state, attempt)


def propose_shrink(state: State, attempt: Attempt, shape: Shape) -> None:
    """Tell a job that is not a child to do with less. Nothing is freed until it acknowledges."""
    tenancy, run = tenancy_of(state, attempt), attempt.run
    assert run
    own = Dispatcher(state.dispatcher.graph.grant(run.allocation - tenancy.leaving))
    surplus = own.choose_surplus(shape, attempt.nodes[0])
    if surplus is None:
        raise RefusedError(f"job {attempt.job.id} does not have that much to spare")
    tenancy.leaving += surplus
    revise(state, attempt)


def acknowledge(state: State, attempt: Attempt, version: int) -> None:
    tenancy = tenancy_of(state, attempt)
    if version == tenancy.version and tenancy.leaving:
        take_back(state, attempt, b"version %d" % version, tenancy.leaving)


def on_node_left(state: State, attempt: Attempt, node: str, report: Ended) -> None:
    """A job's part on one of its later nodes has ended, so that node is the parent's again."""
    tenancy, run = attempt.tenancy, attempt.run
    assert tenancy and run
    state.dispatcher.resize(run, run.allocation - run.allocation.on([node]))
    state.outbox[node].append(Synced((attempt.id,)))
    if node in tenancy.dismissed:
        tenancy.dismissed.remove(node)
        return
    if report.exit_code != 0:
        state.record("shrunk", f"lost {node}: {report.reason}", attempt.job.id)
    revise(state, attempt)


def describe(allocation: Allocation) -> str:
    amounts = ", ".join(f"{pool}={amount}" for pool, amount in allocation.totals().items())
    return f"{amounts} on {compress(allocation.nodes)}" if allocation.nodes else amounts
