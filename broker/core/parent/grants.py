"""Consent, on the parent's side: the record of what a running job holds, and how it gets less.

This record is the truth. A new version is synced before the job hears of it. Resources are freed
only once the job has no process left on their node, or has given them back and that is synced:
otherwise a restarted leader could find them in both the record and another job's hands.
"""

from functools import partial

from nestor.broker.core.jobs import launches
from nestor.broker.core.jobs.ending import conclude, give_up_resources
from nestor.broker.core.model.job import Attempt
from nestor.broker.core.model.state import State
from nestor.broker.core.parent.grant import GrantRecord, GrowRequest, Tenancy
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.holdings import NOTHING, Elasticity, GiveBack, Holdings
from nestor.protocol.orders import Ended, Kill, LeaveLane, Limit, Synced
from nestor.protocol.shape import Shape
from nestor.protocol.wire import pack
from nestor.resources.allocation import CORE, Allocation
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher

# A child stops this long before its own time limit, or a tenth of the limit if that is less.
CHILD_STOP_BEFORE_SECONDS = 10.0
FAREWELL_SECONDS = 3.0  # at least, for the broker of a node that is given back to sign off
REMEMBERED_TOKENS = 32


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


def kept(attempt: Attempt) -> Allocation:
    """What a job is charged for, less what it has given back."""
    assert attempt.tenancy and attempt.run
    rest = attempt.run.allocation - attempt.tenancy.returned
    return rest - rest.on(attempt.tenancy.dismissed)


def holdings(state: State, attempt: Attempt) -> Holdings:
    """For the job's eyes only while `is_settled`."""
    tenancy, run = tenancy_of(state, attempt), attempt.run
    assert run
    horizon = end_time = state.dispatcher.horizon
    if run.time_limit is not None:
        end_time = min(run.started_at + run.time_limit, end_time or float("inf"))
        horizon = end_time - min(CHILD_STOP_BEFORE_SECONDS, run.time_limit / 10)
    # A job keeps what this instance is giving back until it has drained.
    graph = state.tenant.grant if state.tenant else state.dispatcher.graph
    return Holdings(
        tenancy.version,
        graph.grant(kept(attempt) - tenancy.leaving).pack(),
        end_time,
        horizon,
        bool(attempt.verdict and attempt.verdict.state == "cancelled"),
        elasticity(attempt),
        tenancy.term,
        tenancy.applied,
    )


def is_settled(attempt: Attempt, after: int = 0) -> bool:
    """Whether there is a version beyond `after` to tell the job, or never will be."""
    tenancy = attempt.tenancy
    assert tenancy
    return attempt.run is None or after < tenancy.version == tenancy.synced_version


def elasticity(attempt: Attempt, extra: Allocation | None = None) -> Elasticity | None:
    spec, tenancy = attempt.job.template.spec, attempt.tenancy
    if not (spec.child and spec.child.maximum and tenancy and attempt.run):
        return None
    shape, held = spec.shape, kept(attempt) + extra if extra else kept(attempt)
    # Bandwidth and the pools that nodes share are for the job as a whole, and stay as they are.
    on_node = {account.pool for account in held.on(attempt.nodes[:1]).charges}
    unit = shape._replace(
        tasks=shape.tasks // (shape.nodes or shape.tasks),
        nodes=shape.nodes and 1,
        io=(),
        pools=tuple(pool for pool in shape.pools if pool[0] in on_node),
    )
    cores = int(held.totals().get(CORE, 0))
    units = len(held.nodes) if unit.exclusive else cores // (unit.tasks * unit.cores_per_task)
    minimum = shape.nodes or shape.tasks
    return Elasticity(unit, units, minimum, spec.child.maximum, tenancy.reclaimed_to)


def revise(state: State, attempt: Attempt, start_on: tuple[str, ...] = ()) -> None:
    """Record a new version. The job hears of it, and new nodes start, once that is synced."""
    tenancy, run = attempt.tenancy, attempt.run
    assert tenancy and run
    tenancy.version += 1
    tenancy.unlaunched |= dict.fromkeys(start_on, tenancy.version)
    if tenancy.reclaimed_to and (now := elasticity(attempt)) and now.units <= tenancy.reclaimed_to:
        tenancy.reclaimed_to = None
    record = GrantRecord(
        attempt.id,
        tenancy.version,
        tenancy.term,
        tenancy.applied,
        tenancy.last_loss,
        (run.allocation - tenancy.returned).pack(),
        tenancy.leaving.pack(),
        tuple(sorted(tenancy.dismissed)),
        run.started_at,
        run.time_limit,
        attempt.has_grown,
    )
    state.changes.rows.grants[attempt.job.id] = pack(record)
    state.changes.jobs[attempt.job.id] = attempt.job
    state.changes.once_synced.append(partial(_announce, state, attempt, tenancy.version))
    state.changes.urgent = True


def _announce(state: State, attempt: Attempt, version: int) -> None:
    tenancy = attempt.tenancy
    assert tenancy
    tenancy.synced_version = version
    due = [node for node, awaited in tenancy.unlaunched.items() if awaited <= version]
    for node in due:
        del tenancy.unlaunched[node]
    nodes = tuple(node for node in due if node in attempt.open)
    if nodes and attempt.doomed:
        _abandon(state, attempt, nodes)
    elif nodes:
        launches.send_launches(state, attempt, nodes)
        dismiss(state, attempt, sorted(tenancy.dismissed.intersection(nodes)))


def _abandon(state: State, attempt: Attempt, nodes: tuple[str, ...]) -> None:
    """Close parts that were never launched, and so will never report."""
    for node in nodes:
        del state.members[node].attempts[attempt.id]
        attempt.open.remove(node)
    if not attempt.open:
        give_up_resources(state, attempt)
        conclude(state, attempt)


def note_token(tenancy: Tenancy, token: bytes) -> None:
    tenancy.applied = (*tenancy.applied, token)[-REMEMBERED_TOKENS:]


def move_in(state: State, attempt: Attempt) -> None:
    """A child has a new leader, which will use all that it is told of.

    What an earlier leader gave back may still be on its way, and must no longer count.
    """
    tenancy_of(state, attempt).term += 1
    revise(state, attempt)


def set_time_limit(state: State, attempt: Attempt, time_limit: float | None) -> None:
    assert attempt.run
    state.dispatcher.extend(attempt.run, time_limit)
    for node in attempt.commanded_nodes:
        state.outbox[node].append(Limit(attempt.id, time_limit))


def deny(state: State, request: GrowRequest, reason: str) -> None:
    if not request.decided:
        state.dispatcher.offer(request, 0)
        request.denial = reason
        state.record("grow-denied", reason, request.id)


def deny_all(state: State, attempt: Attempt, reason: str) -> None:
    for request in state.grow_requests:
        if request.attempt is attempt:
            deny(state, request, reason)


def take_back(state: State, attempt: Attempt, plea: GiveBack) -> str | None:
    """A job has stopped using some resources. Returns why it has to keep them, if it does."""
    tenancy, run = tenancy_of(state, attempt), attempt.run
    assert run
    if plea.token in tenancy.applied:
        return None
    if plea.leaders != tenancy.term:
        return "the child's leader was restarted meanwhile; try again"
    before = kept(attempt)
    after = before - Allocation.unpack(plea.allocation)
    left = [node for node in before.nodes if node not in after.parts or not after.parts[node].cores]
    if attempt.nodes[0] in left:
        return "a job keeps a core on its first node; give back less"
    if plea.seconds:
        if run.time_limit is None or run.started_at + run.time_limit - plea.seconds <= state.now:
            return f"job {attempt.job.id} does not have that much time of its own left"
        set_time_limit(state, attempt, run.time_limit - plea.seconds)
    note_token(tenancy, plea.token)
    # A node that is given back whole stays charged until the job's part on it has ended.
    freed = before - after
    freed -= freed.on(left)
    tenancy.returned += freed
    tenancy.dismissed.update(left)
    state.changes.once_synced.append(partial(_free, state, attempt, freed, left))
    state.record("shrunk", describe(before - kept(attempt), plea.seconds), attempt.job.id)
    revise(state, attempt)
    return None


def _free(state: State, attempt: Attempt, freed: Allocation, left: list[str]) -> None:
    tenancy, run = attempt.tenancy, attempt.run
    assert tenancy
    if run:
        freed -= freed - tenancy.returned  # a node of it may have been lost meanwhile
        tenancy.returned -= freed
        state.dispatcher.resize(run, run.allocation - freed)
        dismiss(state, attempt, [node for node in left if node in tenancy.dismissed])


def dismiss(state: State, attempt: Attempt, nodes: list[str]) -> None:
    grace_seconds = max(state.settings.grace_seconds, FAREWELL_SECONDS)
    for node in nodes:
        state.outbox[node].append(Kill(attempt.id, grace_seconds))


def has_taken_back(attempt: Attempt) -> bool:
    """Whether all that a job has given back can be used by others."""
    tenancy = attempt.tenancy
    assert tenancy
    return attempt.run is None or not (tenancy.returned or tenancy.dismissed)


def propose_shrink(
    state: State, attempt: Attempt, token: bytes, shape: Shape, seconds: float
) -> None:
    """Tell a job that is not a child to do with less. Nothing is freed until it acknowledges."""
    tenancy = tenancy_of(state, attempt)
    if token in tenancy.applied:
        return
    surplus: Allocation | None = Allocation()
    if shape != NOTHING:
        own = Dispatcher(state.dispatcher.graph.grant(kept(attempt) - tenancy.leaving))
        surplus = own.choose_surplus(shape, attempt.nodes[0])
    if surplus is None:
        raise RefusedError(f"job {attempt.job.id} does not have that much to spare; ask for less")
    if not seconds:
        note_token(tenancy, token)
    elif refusal := take_back(state, attempt, GiveBack(token, Allocation().pack(), seconds, 0)):
        raise RefusedError(refusal)
    tenancy.leaving += surplus
    revise(state, attempt)


def acknowledge(state: State, attempt: Attempt, version: int) -> None:
    """An acknowledgement of an earlier version frees nothing: the job will answer the later."""
    tenancy = tenancy_of(state, attempt)
    if version == tenancy.version and tenancy.leaving:
        given, tenancy.leaving = tenancy.leaving, Allocation()
        take_back(state, attempt, GiveBack(b"version %d" % version, given.pack(), 0, tenancy.term))


def on_node_left(state: State, attempt: Attempt, node: str, report: Ended) -> None:
    """A job's part on one of its later nodes has ended, so that node is the parent's again."""
    tenancy, run = attempt.tenancy, attempt.run
    state.outbox[node].append(Synced((attempt.id,)))
    if run is None or tenancy is None:  # all of it ended while there was no leader
        return
    tenancy.returned -= tenancy.returned.on([node])
    state.dispatcher.resize(run, run.allocation - run.allocation.on([node]))
    if node in tenancy.dismissed:
        tenancy.dismissed.remove(node)
        return
    if report.exit_code != 0:
        state.record("shrunk", f"lost {node}: {report.reason}", attempt.job.id)
    # The child has to learn of the loss before it can be given the same node again.
    tenancy.last_loss = tenancy.version + 1
    revise(state, attempt)
    deny_all(state, attempt, f"it has just lost {node}; ask again")


def describe(allocation: Allocation, seconds: float = 0) -> str:
    amounts = ", ".join(f"{pool}={amount}" for pool, amount in allocation.totals().items())
    if amounts and allocation.nodes:
        amounts += f" on {compress(allocation.nodes)}"
    return (
        " and ".join(filter(None, (amounts, format_duration(seconds) if seconds else "")))
        or "nothing"
    )
