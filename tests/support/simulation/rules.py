"""What must hold across a tree of instances, checked against what the tasks really use.

Each core checks its own invariants, in `validate`.
"""

from collections import Counter

from nestor.broker.core.parent.grant import GrantRecord
from nestor.protocol.wire import pack, unpack
from nestor.resources.allocation import CORE, IO, Account, Allocation
from nestor.resources.summary import everything
from support.scheduling import tree

MACHINE = tree(leaves=2, nodes=3, cores=4, uplink=100, licence=6, gpus=2, memory=16)
WHOLE = everything(MACHINE) + Allocation({}, {Account("pfs", IO): 200})


def check(world):
    """Look at all that the last step could have changed."""
    if world.uses_more:
        _no_resource_is_used_twice(world)
        _no_element_runs_twice(world)
    for instance in world.instances.values() if world.stirred else ():
        leader = instance.leader
        if leader and leader.state.is_open:
            if instance in world.stirred:
                _conservation(world, leader)
                _empowerment(leader)
            if world.stirred & {instance, instance.parent} and _has_grant(instance):
                _consent(instance)
                _bounding(instance)


def _has_grant(instance):
    """A new leader does not adopt a cancelled child, but closes its nodes until it is dead."""
    if instance.parent is None:
        return False
    above = instance.parent.leader
    node = above and above.state.nodes.get(instance.supervisor.node)
    return not (node and int(instance.leader.generation) in node.strays)


def _add_up(allocations):
    total = Allocation()
    for allocation in allocations:
        for node, part in allocation.parts.items():
            twice = node in total.parts and part.cores & total.parts[node].cores
            assert not twice, f"cores {twice:b} of {node} are held twice"
        total += allocation
    return total


def _no_resource_is_used_twice(world):
    # A task that has lost its job is being killed. Its node waits for that; a shared pool does not.
    used = _add_up(
        task.uses if _counts(task) else task.uses.on([task.node]) for task in world.running
    )
    assert not used - WHOLE, f"the tasks overdraw the machine by {used - WHOLE}"


def _counts(task):
    instance = task.broker.instance
    leader, supervisor = instance.leader, instance.supervisor
    if supervisor is None or supervisor.settings.generation != task.broker.generation:
        return False
    if leader and leader.state.is_open and task.launch.attempt not in leader.state.attempts:
        return False
    return supervisor.task is None or _counts(supervisor.task)


def _no_element_runs_twice(world):
    attempts = {}
    for task in world.running:
        instance = task.broker.instance
        attempt = (instance, task.launch.attempt)
        assert attempts.setdefault((instance.home, task.id), attempt) == attempt, f"{task} is twice"


def _conservation(world, leader):
    """Each core is either free or held by one job, and so is each unit of a pool."""
    dispatcher = leader.state.dispatcher
    runs, free = list(dispatcher.running), dispatcher.free()
    world.seen["kept for a successor"] += any(run.owner.run is None for run in runs)
    facts = (dispatcher.graph, [run.allocation for run in runs], set(dispatcher.drained), free)
    if leader.inside.nodes.graph_is_stale or facts == leader.checked:
        return
    leader.checked = facts
    rest = everything(dispatcher.graph) - _add_up(run.allocation for run in runs)
    rest = (rest - rest.on(dispatcher.drained)).totals()
    for pool in (CORE, "gpu", "licence", "memory"):
        assert free.get(pool, 0) == rest.get(pool, 0), f"some {pool} is lost: {free} is not {rest}"


def _empowerment(leader):
    """A child starts what fits without waiting for its parent, which may even be down."""
    state, dispatcher = leader.state, leader.state.dispatcher
    if not (leader.is_busy or leader.inside.grow_requests.undecided) and state.may_start_jobs:
        head = dispatcher.head()
        assert head is None or dispatcher.blocked(), f"job {head.id} fits, yet it waits"


def _record(instance):
    query = "SELECT data FROM grants WHERE job = ?"
    row = instance.parent.database.execute(query, (instance.job,)).fetchone()
    record = GrantRecord._make(unpack(row[0])) if row else None
    return record if record and str(record.attempt) == instance.leader.generation else None


def _consent(instance):
    """A child knows of no grant that is not on its parent's disk."""
    own, record = instance.leader.inside.child.grant, _record(instance)
    assert record, f"{instance.path} runs without a grant on record"
    assert own.holdings.version <= record.version
    if own.holdings.version == record.version:
        assert not everything(own.graph) - Allocation.unpack(record.allocation)
    if limits := own.holdings.elasticity:
        assert limits.units <= limits.maximum


def _bounding(instance):
    """All that a child uses or would hand out, its parent has charged to it and has on disk."""
    state = instance.leader.state
    claimed = _add_up(
        each.run.allocation - each.run.allocation.on(set(each.nodes) - each.open_nodes)
        for each in state.attempts.values()
        if each.run
    )
    if not instance.leader.inside.nodes.graph_is_stale:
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
    if above and above.state.is_open:
        attempt = above.state.attempts.get(int(instance.leader.generation))
        assert attempt and attempt.run, f"{instance.path} runs, but its parent has freed its grant"
        return attempt
    return None


def check_settled(world, users):
    """After a calm, both sides of every grant agree, and no request has been forgotten."""
    for instance in world.instances.values():
        if instance.leader:
            jobs = instance.leader.state.jobs.values()
            bound = [
                job.id for job in jobs if job.template.spec.bound and not job.template.spec.child
            ]
            assert not bound, f"the jobs {bound} outlive their clients"
        if not (instance.supervisor and instance.parent):
            continue
        assert instance.leader and instance.parent.leader, f"{instance.path} is still starting"
        state, child, above = instance.leader.state, instance.leader.inside.child, instance.parent
        grant = above.leader.inside.grants.by_attempt[_attempt(instance)]
        holdings = unpack(pack(above.leader.inside.grants.holdings(grant)))
        assert child.grant.holdings == holdings, instance.path
        assert grant.has_freed_all and grant.reclaimed_to is None
        assert state.dispatcher.horizon <= above.leader.state.dispatcher.horizon
        assert all(pending.grow.automatic for pending in child.grant.pending.values())
        assert not child.shrinks.queue or state.overhanging, "a shrink waits for nothing"
        if not child.shrinks.queue:
            assert state.dispatcher.graph == child.grant.graph, (
                f"{instance.path} has an unused node"
            )
            assert not any(user.unanswered for user in users if user.instance is instance)


def check_empty(world, root):
    """With every job gone, all of the machine is free again and no process is left."""
    usage = root.leader.state.dispatcher.usage()
    assert usage["free"] == usage["total"] == MACHINE.totals()
    assert not world.running and not root.leader.state.jobs
    assert not [each.path for each in world.instances.values() if each.brokers and each is not root]
    assert not any(broker.tasks for broker in root.brokers)
    assert root.database.execute("SELECT count(*) FROM grants").fetchone() == (0,)


def check_results(world, root, acknowledged):
    """No job that was acknowledged is lost, and what counts as completed did run to its end."""
    rows = root.database.execute(
        "SELECT id, size, completed, completed + failed + timeout + cancelled, argv FROM jobs"
        " WHERE NOT is_worker"
    ).fetchall()
    assert acknowledged <= {row[0] for row in rows}
    succeeded = {
        (task.job, task.index)
        for task in world.tasks
        if task.broker.instance.home is root
        if any(getattr(report, "state", None) == "completed" for _, report in task.reports)
    }
    successes = Counter(job for job, _ in succeeded)
    for job, size, completed, ended, argv in rows:
        assert ended == size, f"job {job} has {ended} results for {size} elements"
        assert completed <= successes[str(job)] or b"forever" in argv, f"job {job} did not run"
