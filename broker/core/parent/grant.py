"""The records of consent: a parent's of each job that may change size, and a child's own."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from nestor.protocol.holdings import Elasticity, GiveBack, Grow, Holdings
from nestor.protocol.shape import Shape
from nestor.resources.allocation import Allocation
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins.engine.dispatcher import Demand, Waiting

if TYPE_CHECKING:
    from nestor.broker.core.model.job import Attempt


class Withdraw(NamedTuple):
    token: bytes


Plea = Grow | Withdraw | GiveBack


class LastRecall(NamedTuple):
    """If the same element still waits, it was in vain, and is not repeated for a while."""

    waiting: tuple[int, int]  # the job, and how many of its elements were in the queue
    units: int
    at: float
    pause_seconds: float


@dataclass(slots=True, eq=False)
class Tenancy:
    """The versioned resources of an attempt; see grants.py."""

    version: int = 1
    synced_version: int = 0
    term: int = 0  # counts a child's leaders; only the latest is heard
    applied: tuple[bytes, ...] = ()  # the tokens of the latest changes
    leaving: Allocation = field(default_factory=Allocation)  # until the job acknowledges
    returned: Allocation = field(default_factory=Allocation)  # until that is synced
    dismissed: set[str] = field(default_factory=set)  # nodes given back, whose parts are ending
    unlaunched: dict[str, int] = field(default_factory=dict)  # the version that each node awaits
    last_loss: int = 0  # the version that told of a lost node
    reclaimed_to: int | None = None
    answer_by: float = 0.0
    last_recall: LastRecall | None = None
    out_of_time: bool = False  # a child has said that its work does not fit before its end


class GrantRecord(NamedTuple):
    """What of a tenancy is on disk."""

    attempt: int
    version: int
    term: int
    applied: tuple[bytes, ...]
    last_loss: int
    allocation: Any  # packed, with the dismissed nodes
    leaving: Any
    dismissed: tuple[str, ...]
    started_at: float
    time_limit: float | None
    has_grown: bool


@dataclass(eq=False)
class Wish:
    """A child's request to grow, from when it is sent until what it brought can be used."""

    grow: Grow
    withdrawn: bool = False
    granted_at: float | None = None
    arriving: tuple[str, ...] = ()  # new nodes, whose brokers are starting
    done: bool = False
    denial: str | None = None


@dataclass(eq=False)
class Shrink:
    """A child's giving back: queued, then draining, then sent."""

    token: bytes
    shape: Shape
    seconds: float = 0
    force: bool = False
    idle_only: bool = False
    surplus: Allocation | None = None  # chosen when its turn comes
    drained: bool = False
    done: bool = False
    refusal: str | None = None


class GrowRequest(Waiting):
    """A running job's request for more. It waits in the queue for the scheduler's consent."""

    __slots__ = ("attempt", "denial", "expires_at", "granted", "grow", "judged", "wishes")

    def __init__(self, attempt: "Attempt", grow: Grow, demand: Demand, now: float) -> None:
        super().__init__(attempt.job.id, demand, now, count=0)
        self.grows = attempt.run
        self.attempt = attempt
        self.grow = grow
        self.expires_at = None if grow.timeout is None else now + grow.timeout
        self.wishes: list[Wish] = []  # what this instance has asked its own parent on its behalf
        # Why it could never fit, kept until the graph or what the job holds changes.
        self.judged: tuple[ResourceGraph, Allocation, str | None] | None = None
        self.granted = False
        self.denial: str | None = None

    @property
    def decided(self) -> bool:
        return self.granted or self.denial is not None


@dataclass(eq=False)
class Tenant:
    """A child's own view of its grant; see tenant.py and elasticity.py."""

    own_node: str
    holdings: Holdings
    grant: ResourceGraph
    outbox: list[Plea] = field(default_factory=list)  # for the parent, in order
    leaving: Allocation = field(default_factory=Allocation)
    wishes: dict[bytes, Wish] = field(default_factory=dict)  # by token
    shrinks: list[Shrink] = field(default_factory=list)  # only the first is under way
    # Only if it is elastic:
    own_wish: Wish | None = None
    denied_at: float | None = None  # when its own wish last was, if that was a moment ago
    recall_due_at: float | None = None  # when it stops waiting for jobs to drain
    idle: tuple[float, int] | None = None  # when idle units were last counted, and how many

    @property
    def elasticity(self) -> Elasticity | None:
        return Elasticity._make(self.holdings.elasticity) if self.holdings.elasticity else None

    @property
    def was_denied(self) -> bool:
        return self.denied_at is not None

    @property
    def may_grow(self) -> bool:
        """Whether it is elastic, and has reason to hope for more."""
        limits = self.elasticity
        if not limits or limits.reclaimed_to is not None or self.was_denied:
            return False
        return limits.units < limits.maximum
