"""Taking over, after a restart, a running job whose resources are on record."""

from collections.abc import Mapping

from nestor.broker.core.model.job import Attempt, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants
from nestor.broker.core.parent.grant import GrantRecord, Tenancy
from nestor.protocol.orders import Held, Kill, Synced
from nestor.protocol.states import INTERRUPTED
from nestor.protocol.wire import unpack
from nestor.resources.allocation import Allocation


def read(packed: bytes | None, attempt: int) -> GrantRecord | None:
    record = GrantRecord._make(unpack(packed)) if packed else None
    return record if record and record.attempt == attempt else None


def surviving(
    record: GrantRecord, parts: Mapping[str, Held], *, is_child: bool
) -> Allocation | None:
    """What the job still holds, first node first; None if it cannot be taken over.

    A node on which its part has ended may have gone to another job before that was on record.
    """
    allocation = Allocation.unpack(record.allocation)
    first, *others = allocation.nodes
    gone = [node for node in others if node not in parts or parts[node].ended]
    if not is_child:
        gone = [node for node in gone if node in record.dismissed]
    elif first not in parts:
        gone.append(first)
    allocation -= allocation.on(gone)
    return allocation if allocation.nodes and parts.keys() >= set(allocation.nodes) else None


def restore(state: State, attempt: Attempt, record: GrantRecord, parts: Mapping[str, Held]) -> None:
    tenancy = attempt.tenancy = Tenancy(record.version, record.version, record.term, record.applied)
    attempt.has_grown = record.has_grown
    recorded = Allocation.unpack(record.allocation).nodes
    if recorded[0] not in attempt.open:
        # Only a child's followers are left. It may run again once their tasks are gone.
        attempt.nodes = (recorded[0], *attempt.nodes)
        attempt.verdict = Verdict(
            INTERRUPTED, f"it was led from {recorded[0]}, which lost its tasks", overrides=True
        )
    for node in parts.keys() - attempt.open:
        state.outbox[node] += [Kill(attempt.id, 0), Synced((attempt.id,))]
    if run := attempt.run:
        run.started_at = record.started_at
        state.dispatcher.extend(run, record.time_limit)
        tenancy.leaving = Allocation.unpack(record.leaving)
        tenancy.dismissed = attempt.open.intersection(record.dismissed)
        grants.dismiss(state, attempt, sorted(tenancy.dismissed))
        tenancy.last_loss = record.last_loss
        if {*recorded} - attempt.open - {*record.dismissed}:
            tenancy.last_loss = tenancy.version + 1
        grants.revise(state, attempt)
