"""Taking over the attempts that the nodes still hold from an earlier leader."""

from collections import defaultdict
from collections.abc import Mapping

from nestor.broker.core.jobs import ending, placing
from nestor.broker.core.jobs.queueing import refresh
from nestor.broker.core.model.attempt import LINE_UP, Attempt, KillReason
from nestor.broker.core.model.job import Job, Subset
from nestor.broker.core.model.state import State
from nestor.broker.core.parent.grant import GrantRecord
from nestor.broker.core.parent.grants import Grants
from nestor.protocol.orders import HeldPart, Inventory, Kill, Synced
from nestor.protocol.states import INTERRUPTED
from nestor.protocol.wire import unpack
from nestor.resources.allocation import Allocation
from nestor.storage.jobs.loading import CUT_OFF, Tries

Parts = Mapping[str, HeldPart]  # of one attempt, by node


def adopt(
    state: State, grants: Grants, inventories: Mapping[str, Inventory], stored: Mapping[int, bytes]
) -> None:
    """`stored` has the grants on record, by job. An attempt that is not whole is then killed."""
    found: dict[int, dict[str, HeldPart]] = defaultdict(dict)
    for node, inventory in inventories.items():
        for part in map(HeldPart._make, inventory.held):
            found[part.attempt][node] = part
    # The latest first: a node may still hold an earlier attempt of the same element.
    for attempt_id, parts in sorted(found.items(), reverse=True):
        part = next(iter(parts.values()))
        job = state.jobs.get(part.job)
        if job is None or part.position not in job.progress.ready:
            continue
        record = GrantRecord._make(unpack(stored[job.id])) if job.id in stored else None
        if record and record.attempt == attempt_id:
            _adopt_with_grant(state, grants, job, parts, record)
        elif not job.template.spec.child or all(each.ended for each in parts.values()):
            allocation = Allocation.unpack(part.allocation) if part.allocation else None
            _adopt(state, job, parts, allocation)
    held = {grant.attempt.job.id for grant in grants.by_attempt.values()}
    state.changes.rows.grants |= dict.fromkeys(stored.keys() - held)


def _adopt(
    state: State,
    job: Job,
    parts: Parts,
    allocation: Allocation | None,
    record: GrantRecord | None = None,
) -> Attempt | None:
    """None if the database knows of a later attempt, or has the end of this one."""
    part = next(iter(parts.values()))
    before = job.progress.tries.get(part.position, Tries(0, 0, 0))
    if before.number > part.number or (before.number == part.number and before.concluded):
        return None
    planned = allocation.nodes if allocation else tuple(parts)
    nodes = tuple(node for node in planned if node in parts)
    tries = before._replace(number=part.number, concluded=True)
    attempt = placing.register(state, Attempt(part.attempt, job, part.position, tries, nodes))
    attempt.collected = part.collected
    job.progress.ready.discard(part.position)
    refresh(state, job)
    if allocation is None:
        attempt.transition(LINE_UP)
        return attempt
    run = None
    if not all(each.ended for each in parts.values()):
        # If a part is missing, what the nodes shared may be another job's by now.
        held = allocation if nodes == planned else allocation.on(nodes)
        entry = Subset(job, part.position) if job.template.spec.variants else job
        run = state.dispatcher.adopt(entry, held, part.started_at or state.now)
        if record:
            run.started_at = record.started_at
            state.dispatcher.extend(run, record.time_limit)
    placing.place(state, attempt, run)
    if nodes != planned:
        ending.kill(state, attempt, KillReason(INTERRUPTED, CUT_OFF, overrides=True))
    return attempt


def _adopt_with_grant(
    state: State, grants: Grants, job: Job, parts: Parts, record: GrantRecord
) -> None:
    recorded = Allocation.unpack(record.allocation)
    allocation = recorded - recorded.on(_gone(job, parts, record, recorded.nodes))
    if not (allocation.nodes and parts.keys() >= set(allocation.nodes)):
        return
    surviving = {node: parts[node] for node in allocation.nodes}
    if (attempt := _adopt(state, job, surviving, allocation, record)) is None:
        return
    attempt.is_one_process |= record.is_one_process
    if (first := recorded.nodes[0]) not in surviving:
        # Only a child's followers are left. It may run again once their tasks are gone.
        attempt.nodes = (first, *attempt.nodes)
        text = f"it was led from {first}, which lost its tasks"
        ending.kill(state, attempt, KillReason(INTERRUPTED, text, overrides=True))
    for node in sorted(parts.keys() - surviving.keys()):
        state.orders[node] += [Kill(attempt.id, 0), Synced((attempt.id,))]
    if attempt.run is None:
        return
    grant = grants.of(attempt)
    grant.version = grant.synced_version = record.version
    grant.leaders, grant.applied, grant.last_loss = record.leaders, record.applied, record.last_loss
    grant.leaving = Allocation.unpack(record.leaving)
    grant.dismissed = attempt.open_nodes.intersection(record.dismissed)
    if {*recorded.nodes} - attempt.open_nodes - {*record.dismissed}:
        grant.last_loss = grant.version + 1
    grants.revise(grant)


def _gone(job: Job, parts: Parts, record: GrantRecord, nodes: tuple[str, ...]) -> list[str]:
    """A node on which a part has ended may have gone to another job before that was on record."""
    first, *others = nodes
    gone = [node for node in others if node not in parts or parts[node].ended]
    if not job.template.spec.child:
        return [node for node in gone if node in record.dismissed]
    return gone if first in parts else [*gone, first]
