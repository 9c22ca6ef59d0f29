"""Jobs as scheduling sees them, and the decisions that it hands to whoever runs them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from nestor.protocol.shape import Shape
from nestor.resources.ledger import Holding

if TYPE_CHECKING:
    from nestor.scheduler_plugins.queue import Lane

_NO_NODES: frozenset[str] = frozenset()


class Demand(NamedTuple):
    """What a job asks for, and whose it is. Jobs of equal demand fit in the same places."""

    shape: Shape
    time_limit: float | None = None  # seconds
    priority: int = 0  # higher goes first
    deadline: float | None = None
    user: str = ""
    program: str = ""
    preemptible: bool = False


class Waiting:
    """A job, or an array with `count` elements that are ready to start.

    While it is in a queue, only the dispatcher may change it.
    """

    __slots__ = ("avoid", "count", "demand", "grows", "id", "lane", "place", "submitted_at")

    def __init__(self, id: int, demand: Demand, submitted_at: float, count: int = 1) -> None:
        self.id = id
        self.demand = demand
        self.submitted_at = submitted_at
        self.count = count
        self.place: float = id  # orders the jobs of one priority
        self.avoid = _NO_NODES  # used only if no others have room
        self.grows: Running | None = None  # if this is a request for more, the run that asks
        self.lane: Lane | None = None  # where it is queued


class Running(Holding):
    """A started job or element, with its `allocation` and the time that it likely `ends_at`."""

    __slots__ = ("job", "owner", "started_at", "time_limit")

    def __init__(self, job: Waiting, started_at: float) -> None:
        self.job = job
        self.started_at = started_at
        self.time_limit = job.demand.time_limit
        self.owner: Any = None  # for the dispatcher's caller


class Preempt(NamedTuple):
    """End these runs and release them; their resources are kept for `by`."""

    victims: list[Running]
    by: Waiting


class Denied(NamedTuple):
    """A request to grow was refused, and has left the queue."""

    job: Waiting
    reason: str


class Explanation(NamedTuple):
    reason: str
    expected_start: float | None = None


Decision = Running | Preempt | Denied
