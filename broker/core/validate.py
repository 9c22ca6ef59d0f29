"""The invariants of the core, which hold after every event. Tests check them each time."""

from collections import Counter

from nestor.broker.core.instance.instance import Instance
from nestor.broker.core.jobs.queueing import startable
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.broker.core.model.attempt import (
    EXITED,
    HOLDING_RESOURCES,
    RUNNING,
    WAITING_FOR_RESOURCES,
    WRITING_FILES,
    Attempt,
)
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet


def validate(instance: Instance) -> None:
    state = instance.state
    for attempt in state.attempts.values():
        _validate_attempt(state, attempt)
    for job in state.jobs.values():
        _validate_job(instance, job)
    _validate_nodes(instance)
    _validate_ledger(state)
    _validate_standby(state)
    _validate_grants(instance)
    offered = sum(entry.count for job in state.jobs.values() for entry in queue_entries(job))
    offered += sum(request.count for request in instance.grow_requests.undecided)
    assert state.dispatcher.waiting == offered, "the queue has an entry that stands for nothing"
    assert state.dependents.keys() <= state.jobs.keys(), "a job waits for one that is forgotten"
    assert state.begin_timers.keys() <= state.jobs.keys(), "a timer outlives its job"


def _validate_attempt(state: State, attempt: Attempt) -> None:
    job, name = attempt.job, f"an attempt of job {attempt.job.id} that is {attempt.state}"
    assert state.jobs.get(job.id) is job, f"{name} outlives its job"
    assert job.attempts.get(attempt.position) == attempt.id, f"{name} is not its element's only one"
    if attempt.state in WAITING_FOR_RESOURCES | HOLDING_RESOURCES:
        assert attempt.open_nodes, f"{name} has no part left"
    else:
        assert attempt.state in (EXITED, WRITING_FILES), f"{name} is listed"
        assert not attempt.open_nodes, f"{name} has a part left"
    if attempt.run:
        assert attempt.state in HOLDING_RESOURCES, f"{name} holds resources"
        assert attempt.run.owner is attempt, f"{name} holds another's resources"
    elif attempt.warning_timer:
        assert attempt.warning_timer.action is None, f"{name} has yet to be warned"
    if attempt.state is RUNNING or attempt.stands_by:
        assert (attempt.started_at is None) == attempt.stands_by, f"{name} has the wrong start"
    if attempt.is_cancelled and attempt.open_nodes:
        assert attempt.is_being_killed, f"{name} is cancelled, but is not being killed"
    for node in attempt.open_nodes:
        assert state.nodes[node].attempts.get(attempt.id) is attempt, f"{node} lacks {name}"


def _validate_job(instance: Instance, job: Job) -> None:
    state, name = instance.state, f"job {job.id}"
    offered = sum(entry.count for entry in queue_entries(job))
    assert offered == startable(job), f"{name} offers {offered} elements, not {startable(job)}"
    assert job.blockers >= 0, f"{name} was told twice of a dependency"
    if not job.has_progress:
        return
    progress, gated = job.progress, IdSet()
    for positions in progress.gates.values():
        gated.update(positions)
    loans = instance.lender.loans_of(job)
    lent = [each.lent[job.id] & progress.unfinished for each in loans if job.id in each.lent]
    places = [IdSet.of(each) for each in (progress.attempts, progress.delayed) if each]
    places += filter(None, (progress.ready, gated, *lent))
    found = IdSet()
    for positions in places:
        found.update(positions)
    assert len(found) == sum(map(len, places)), f"an element of {name} is in two places"
    assert found == progress.unfinished, f"an element of {name} is lost, or lives on after its end"
    ended = sum(progress.counts.values())
    assert ended + len(found) == job.template.size, f"{name} miscounts its elements"
    assert job.has_ended == (not found) or progress.corrections, f"{name} has the wrong end"
    if not job.template.spec.fan_out:
        started = sum(each.started_at is not None for each in state.attempts_of(job))
        assert progress.running == started, f"{name} miscounts its running elements"


def _validate_nodes(instance: Instance) -> None:
    state, nodes = instance.state, instance.nodes
    for name, node in state.nodes.items():
        assert node.is_present or not node.attempts, f"{name} is gone, but has attempts"
        for attempt in node.attempts.values():
            assert attempt.id in state.attempts and name in attempt.open_nodes, f"{name} has a part"
        if node.is_present and name in state.dispatcher.graph.vertices and not nodes.graph_is_stale:
            is_closed = node.is_in_doubt or name in nodes.drained
            assert is_closed == (name in state.dispatcher.drained), f"{name} is in the wrong use"


def _validate_ledger(state: State) -> None:
    """Each run is one attempt's, and no core is held twice."""
    on_ledger = set(state.dispatcher.running)
    assert {attempt.run for attempt in state.attempts.values() if attempt.run} <= on_ledger
    unsynced = (state.changes, *state.committing)
    held: Counter[str] = Counter()  # the cores of each node, as bits
    for run in on_ledger:
        attempt = run.owner
        # Resources that are kept for a successor are free once their attempt's end is synced.
        is_kept = not attempt.open_nodes and any(attempt.id in each.attempts for each in unsynced)
        assert attempt.run is run or is_kept, f"job {run.job.id} has not freed its resources"
        for node, part in run.allocation.parts.items():
            if node in attempt.open_nodes:
                assert not part.cores & held[node], f"a core of {node} is held twice"
                held[node] |= part.cores


def _validate_standby(state: State) -> None:
    counted = Counter(
        (attempt.standby_queue, attempt.nodes[0], attempt.stands_by)
        for attempt in state.attempts.values()
        if attempt.standby_queue and attempt.open_nodes
    )
    for queue in state.standby.queues.values():
        for stands_by, counts in ((True, queue.waiting), (False, queue.running)):
            counted.subtract({(queue, node, stands_by): count for node, count in counts.items()})
    assert not any(counted.values()), "the attempts that stand by are miscounted"


def _validate_grants(instance: Instance) -> None:
    state, grants = instance.state, instance.grants
    for attempt, grant in grants.by_attempt.items():
        name = f"the grant of job {attempt.job.id}"
        assert attempt.id in state.attempts, f"{name} outlives its attempt"
        assert grant.synced_version <= grant.version, f"{name} is ahead on disk"
        assert attempt.standby_queue is None, f"{name} could pass to another attempt"
        if not grant.is_ending:
            assert grant.dismissed <= attempt.open_nodes, f"{name} has dismissed a node twice"
            assert not grant.returned - grant.run.allocation, f"{name} returns what it lacks"
    for attempt in state.attempts.values():
        assert not (attempt.is_instance and attempt.run) or attempt in grants.by_attempt
    assert all(grant.is_held for grant in grants.elastic.values())
