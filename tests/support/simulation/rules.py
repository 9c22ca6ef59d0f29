"""The three rules and conservation, checked against what the processes really use."""

from nestor.broker.core.child.own_grant import everything
from nestor.broker.core.parent import grants
from nestor.broker.core.parent.grant import GrantRecord
from nestor.protocol.wire import unpack
from nestor.resources.allocation import CORE, IO, Account, Allocation
from support.tree_simulation.world import MACHINE

WHOLE = everything(MACHINE) + Allocation({}, {Account("pfs", IO): 200})


def check(world):
    """Look at all that the last step could have changed."""
    if world.uses_more:
        _no_resource_is_used_twice(world)
    for instance in world.instances.values() if world.stirred else ():
        leader = instance.leader
        if leader and leader.state.open:
            if instance in world.stirred:
                _conservation(world, leader.state)
                _empowerment(leader)
            if instance.parent and world.stirred & {instance, instance.parent}:
                _consent(instance)
                _bounding(instance)


def _add_up(allocations):
    total = Allocation()
    for allocation in allocations:
        for node, part in allocation.parts.items():
            twice = node in total.parts and part.cores & total.parts[node].cores
            assert not twice, f"cores {twice:b} of {node} are held twice"
        total += allocation
    return total


def _no_resource_is_used_twice(world):
    # A part that has lost its job is being killed. Its node waits for that; a shared pool does not.
    used = _add_up(
        part.uses if _counts(part) else part.uses.on([part.broker.node]) for part in world.tasks
    )
    assert not used - WHOLE, f"the tasks overdraw the machine by {used - WHOLE}"


def _counts(part):
    instance = part.broker.instance
    leader, supervisor = instance.leader, instance.supervisor
    if supervisor is None or supervisor.settings.generation != part.broker.generation:
        return False
    if leader and leader.state.open and part.launch.attempt not in leader.state.attempts:
        return False
    return supervisor.part is None or _counts(supervisor.part)


def _conservation(world, state):
    """Each core is either free or held by one job, and so is each unit of a pool."""
    dispatcher = state.dispatcher
    runs = [each.run for each in state.attempts.values() if each.run]
    for run in dispatcher._view.running:
        # Those kept for a successor must be free by the time their attempt's end is synced.
        if run.owner and not run.owner.run and _is_unsynced(state, run.owner.id):
            world.seen["kept for a successor"] += 1
            runs.append(run)
    held = _add_up(run.allocation for run in runs)
    rest = everything(dispatcher.graph) - held
    rest = (rest - rest.on(dispatcher.drained)).totals()
    free = dispatcher.usage()["free"] if not state.graph_is_stale else rest
    for pool in (CORE, "gpu", "licence", "memory"):
        assert free.get(pool, 0) == rest.get(pool, 0), f"some {pool} is lost: {free} is not {rest}"


def _is_unsynced(state, attempt):
    return attempt in state.unsynced or attempt in state.attempts


def _empowerment(leader):
    """A child starts what fits without waiting for its parent, which may even be down."""
    state, dispatcher = leader.state, leader.state.dispatcher
    if not (leader.is_busy or state.stopping or state.grow_requests):
        head = dispatcher.head()
        assert head is None or dispatcher.blocked(), f"job {head.id} fits, yet it waits"


def _record(instance):
    query = "SELECT data FROM grants WHERE job = ?"
    row = instance.parent.database.execute(query, (instance.job,)).fetchone()
    record = GrantRecord._make(unpack(row[0])) if row else None
    return record if record and str(record.attempt) == instance.leader.generation else None


def _consent(instance):
    """A child knows of no grant that is not on its parent's disk."""
    own_view, record = instance.leader.state.tenant, _record(instance)
    assert record, f"{instance.path} runs without a grant on record"
    assert own_view.holdings.version <= record.version
    if own_view.holdings.version == record.version:
        assert not everything(own_view.grant) - Allocation.unpack(record.allocation)
    if limits := own_view.elasticity:
        assert limits.units <= limits.maximum


def _bounding(instance):
    """All that a child uses or would hand out, its parent has charged to it and has on disk."""
    state = instance.leader.state
    claimed = _add_up(
        each.run.allocation - each.run.allocation.on(set(each.nodes) - each.open)
        for each in state.attempts.values()
        if each.run
    )
    if not state.graph_is_stale:
        claimed += everything(state.dispatcher.graph) - claimed
    # Where its broker has died it can start nothing, whether or not it knows yet.
    alive = {
        each.node for each in instance.brokers if each.generation == instance.leader.generation
    }
    claimed -= claimed.on(node.name for node in MACHINE.nodes if node.name not in alive)
    bounds = [Allocation.unpack(_record(instance).allocation)]
    if attempt := _attempt(instance):
        bounds.append(attempt.run.allocation)
    for bound in bounds:
        assert not claimed - bound, f"{instance.path} passes its grant by {claimed - bound}"


def _attempt(instance):
    """The child, as its parent's leader knows it."""
    above = instance.parent.leader
    if above and above.state.open:
        attempt = above.state.attempts.get(int(instance.leader.generation))
        assert attempt and attempt.run, f"{instance.path} runs, but its parent has freed its grant"
        return attempt
    return None


def check_settled(world, users):
    """After a calm, both sides of every grant agree, and no request has been forgotten."""
    for instance in world.instances.values():
        if not (instance.supervisor and instance.parent):
            continue
        state, attempt = instance.leader.state, _attempt(instance)
        own_view, above = state.tenant, instance.parent.leader.state
        assert own_view.holdings == grants.holdings(above, attempt), instance.path
        assert grants.has_taken_back(attempt) and attempt.tenancy.reclaimed_to is None
        assert state.dispatcher.horizon <= above.dispatcher.horizon
        assert all(wish.grow.automatic for wish in own_view.wishes.values())
        assert not own_view.shrinks or state.draining, "a shrink waits for nothing"
        if not own_view.shrinks:
            assert state.dispatcher.graph == own_view.grant, f"{instance.path} has an unused node"
            assert not any(user.outstanding for user in users if user.instance is instance)


def check_empty(world, root):
    """With every job gone, all of the machine is free again and no process is left."""
    usage = root.leader.state.dispatcher.usage()
    assert usage["free"] == usage["total"] == MACHINE.totals()
    assert not world.tasks and not root.leader.state.jobs
    assert not [each.path for each in world.instances.values() if each.brokers and each is not root]
    assert not any(broker.parts for broker in root.brokers)
    assert root.database.execute("SELECT count(*) FROM grants").fetchone() == (0,)
