"""Attempts that stand by, so that no core waits for a round trip to the leader.

Behind short attempts, the leader lines up the next ones of the same shape on the node. The launcher
passes the resources of one that ends straight to the next. Only the head of the queue stands by,
and whatever could change the order of the queue takes all of them back. scheduling.py lines them
up, and this file says how many.
"""

from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.job import Job, StandbyQueue
from nestor.broker.core.model.state import State
from nestor.protocol.orders import KeepSlot, ReturnStandby
from nestor.protocol.spec import JobSpec

# Attempts stand by only behind short ones, and for about this long. That hides the round trip
# where it matters, and bounds how far a node can run ahead of the scheduler's latest order.
SHORT_SECONDS = 0.1
STANDBY_SECONDS = 0.06
MOST_BEHIND_ONE = 48
_REMEMBERED_DEMANDS = 4096


def queue_for(state: State, spec: JobSpec) -> StandbyQueue | None:
    """None for a job that the leader must see start, or whose elements differ in shape."""
    is_special = spec.child or spec.once or spec.bound or spec.max_failures or spec.variants
    if is_special or spec.shape.tasks != 1:
        return None
    return state.standby.queues.setdefault(spec.shape, StandbyQueue(state.new_id()))


def room(state: State, job: Job, node: str) -> int:
    """How many more of a job's elements may stand by on a node."""
    queue = job.template.standby_queue
    if queue is None or node in state.dispatcher.drained or state.overhanging:
        return 0
    seconds = state.standby.typical_seconds.get(job.demand, SHORT_SECONDS)
    if seconds >= SHORT_SECONDS:
        return 0
    depth = min(int(STANDBY_SECONDS / (seconds + 1e-6)) + 1, MOST_BEHIND_ONE)
    return queue.running.get(node, 0) * depth - queue.waiting.get(node, 0)


def learn_duration(state: State, job: Job, seconds: float) -> None:
    typical, demand = state.standby.typical_seconds, job.demand
    if len(typical) >= _REMEMBERED_DEMANDS:
        typical.clear()
    typical[demand] = 0.75 * typical.get(demand, seconds) + 0.25 * seconds


def leave(state: State, attempt: Attempt) -> None:
    """A running attempt's resources are about to change, so they can pass to no other."""
    if attempt.standby_queue:
        attempt.standby_queue.running[attempt.nodes[0]] -= 1
        attempt.standby_queue = None
        state.send(attempt.nodes[0], KeepSlot(attempt.id))


def take_back(state: State) -> None:
    """Have every attempt that stands by returned, as the order that put it there is outdated."""
    state.standby.last_rank = None
    queues = state.standby.queues.values()
    for node in sorted({node for queue in queues for node, n in queue.waiting.items() if n}):
        state.send(node, ReturnStandby())
