"""Squaring the leader's picture with a node's after a break: a restart, a new route, or a loss."""

from collections import defaultdict
from collections.abc import Container, Mapping

from nestor.broker.core.fan_out import lender
from nestor.broker.core.jobs.ending import cancel, kill_parts
from nestor.broker.core.jobs.queueing import refresh
from nestor.broker.core.jobs.reports import on_ended
from nestor.broker.core.jobs.starting import register
from nestor.broker.core.model.job import Attempt, Job, Subset, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import members
from nestor.broker.core.parent import grant_recovery
from nestor.broker.core.parent.grants import dismiss
from nestor.protocol.orders import Census, Ended, Held, Kill, Limit, Recall
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import Allocation
from nestor.storage.jobs.loading import CUT_OFF, Tries


def adopt(state: State, censuses: Mapping[str, Census], grants: Mapping[int, bytes]) -> None:
    """Take over the attempts of an earlier leader. Those that are not whole are then ended."""
    found: dict[int, dict[str, Held]] = defaultdict(dict)
    for node, census in censuses.items():
        for held in map(Held._make, census.held):
            found[held.attempt][node] = held
    # The latest first: a node may still hold an earlier attempt of the same element.
    for _, parts in sorted(found.items(), reverse=True):
        held = next(iter(parts.values()))
        job = state.jobs.get(held.job)
        if job and held.position in job.progress.ready:
            _adopt_one(state, job, parts, grants.get(job.id))
    for job_id in grants:
        if job_id not in state.jobs or not state.jobs[job_id].progress.attempts:
            state.changes.rows.grants[job_id] = None


def _adopt_one(state: State, job: Job, parts: dict[str, Held], grant: bytes | None) -> None:
    held = next(iter(parts.values()))
    allocation = Allocation.unpack(held.allocation) if held.allocation else None
    is_child = job.template.spec.child is not None
    if record := grant_recovery.read(grant, held.attempt):
        if (allocation := grant_recovery.surviving(record, parts, is_child=is_child)) is None:
            return
        parts, found = {node: parts[node] for node in allocation.nodes}, parts
    elif is_child and not all(part.ended for part in parts.values()):
        return
    planned = allocation.nodes if allocation else tuple(parts)
    nodes = tuple(node for node in planned if node in parts)
    before = job.progress.tries.get(held.position, Tries(0, 0, 0))
    if before.number > held.number:
        return
    if before.number == held.number and before.concluded:
        return
    tries = before._replace(number=held.number, concluded=True)
    attempt = register(state, Attempt(held.attempt, job, held.position, tries, nodes))
    attempt.collected = held.collected
    job.progress.ready.discard(held.position)
    refresh(state, job)
    attempt.standing_by = allocation is None
    if allocation and nodes != planned:
        # Its element must wait for what is left. What the nodes shared may be another's by now.
        allocation = allocation.on(nodes)
        attempt.verdict = Verdict(INTERRUPTED, CUT_OFF, overrides=True)
    if allocation and not all(part.ended for part in parts.values()):
        asker = Subset(job, held.position) if job.template.spec.variants else job
        attempt.run = state.dispatcher.adopt(asker, allocation, held.started_at or state.now)
        attempt.run.owner = attempt
    if record:
        grant_recovery.restore(state, attempt, record, found)


def settle_bound(state: State, with_client: Container[int]) -> None:
    """After `adopt`: a bound job goes on if its client may return, but it never starts over."""
    workers = lender.recover(state)
    for job in state.jobs.values():
        if not job.template.spec.bound or job.id in workers:
            continue
        progress = job.progress
        if job.id not in with_client:
            cancel(state, job, None, "its client was cut off when the leader ended")
        elif not progress.attempts and not all(each.concluded for each in progress.tries.values()):
            cancel(state, job, None, CUT_OFF)


def reconcile(state: State, node: str, census: Census) -> None:
    """Orders and reports may have been lost either way. The node repeats its reports next."""
    member = state.members[node]
    member.environments.clear()
    held = {entry[0] for entry in census.held}
    state.outbox[node].append(Recall())
    for attempt in list(member.attempts.values()):
        if attempt.id not in held:
            drop_part(state, attempt, node, f"{node} did not get it")
        elif attempt.doomed:
            kill_parts(state, attempt)
        elif attempt.tenancy and node in attempt.tenancy.dismissed:
            dismiss(state, attempt, [node])
        elif attempt.run and node in attempt.commanded_nodes:
            state.outbox[node].append(Limit(attempt.id, attempt.run.time_limit))
    member.strays = held - member.attempts.keys() - state.attempts.keys() - state.unsynced
    state.outbox[node] += [Kill(attempt, 0) for attempt in member.strays]
    members.fence(state, node)


def lose(state: State, node: str, reason: str, *, expected: bool = False) -> None:
    """A node is gone, and so are its tasks: it has said so, or its lease has run out."""
    member = state.members.get(node)
    if member is None or not member.present:
        return
    member.present, member.is_lost = False, not expected
    state.graph_is_stale = True
    if not state.stopping:
        state.record("node-left" if expected else "node-lost", f"{node}: {reason}")
    if not expected:
        state.dispatcher.note_failure(node)
    verdict = Verdict(INTERRUPTED, f"{node} {reason}", is_loss=not expected)
    for attempt in list(member.attempts.values()):
        drop_part(state, attempt, node, verdict.reason, verdict)
    for attempt in state.attempts.values():
        if node in attempt.nodes and attempt.outcome and attempt.outcome.suspect:
            attempt.verdict = attempt.verdict or verdict


def drop_part(
    state: State, attempt: Attempt, node: str, reason: str, verdict: Verdict | None = None
) -> None:
    is_childs_follower = attempt.job.template.spec.child and node != attempt.nodes[0]
    if not is_childs_follower:
        attempt.verdict = attempt.verdict or verdict
    on_ended(state, attempt, node, Ended(attempt.id, state.now, INTERRUPTED, reason=reason))
