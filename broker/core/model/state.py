"""All of the core's data, and the three ways in which it has an effect: orders, rows, timers."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakValueDictionary

from nestor.broker.core.fan_out.loans import Family
from nestor.broker.core.model.job import Attempt, Environment, Job, Lane, Member, Template
from nestor.broker.core.parent.grant import GrowRequest, Tenant
from nestor.protocol.orders import Order, Seat
from nestor.protocol.settings import Settings
from nestor.protocol.shape import Shape
from nestor.protocol.spec import DependencyKind
from nestor.resources.allocation import Allocation
from nestor.resources.graph import ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import Demand, Dispatcher, Running
from nestor.storage.jobs.rows import Rows
from nestor.storage.state_dir import StateDir

_EPOCH_SHIFT = 40

Blueprint = Callable[[Sequence[Vertex]], ResourceGraph]


@dataclass
class Changes:
    """What has changed since the last commit began."""

    jobs: dict[int, Job] = field(default_factory=dict)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    rows: Rows = field(default_factory=Rows)
    concluded: list[Attempt] = field(default_factory=list)
    once_synced: list[Callable[[], None]] = field(default_factory=list)
    urgent: bool = False  # something can go on only once they are synced

    def __bool__(self) -> bool:
        rows = self.rows
        return bool(self.jobs or self.attempts or rows.events or rows.facts or rows.grants)


@dataclass
class Watchers:
    """The jobs that depend on one job."""

    by_index: dict[int | None, list[tuple[Job, DependencyKind]]] = field(default_factory=dict)
    corresponding: dict[Job, None] = field(default_factory=dict)
    told_of_start: bool = False


class State:
    def __init__(
        self,
        settings: Settings,
        dispatcher: Dispatcher,
        blueprint: Blueprint,
        *,
        epoch: int,
        now: float,
        python: bytes,
    ) -> None:
        self.settings = settings
        self.state_dir = StateDir(settings.state_dir)
        self.dispatcher = dispatcher
        self.blueprint = blueprint  # the instance's graph, given its nodes
        self.epoch = epoch
        self.now = now
        self.python = python  # runs the brokers of children
        self.children_listen = False
        self.open = False  # the nodes have reported, so jobs may start
        self.paused = False  # results cannot be saved, so nothing new starts
        self.stopping = False

        self.jobs: dict[int, Job] = {}  # until their end is synced
        self.attempts: dict[int, Attempt] = {}
        self.unsynced: set[int] = set()  # concluded attempts, which their nodes must still keep
        self.collecting: dict[Attempt, None] = {}  # started, with files for the collector to write
        self.collector_is_due = False
        self.families: dict[int, Family] = {}  # of the arrays that fan out
        self.watchers: dict[int, Watchers] = {}
        self.templates: WeakValueDictionary[bytes, Template] = WeakValueDictionary()
        self.environments: WeakValueDictionary[bytes, Environment] = WeakValueDictionary()
        self.parked: set[int] = set()  # children that have done what fits into this allocation

        self.tenant: Tenant | None = None  # if this instance is a child
        self.grow_requests: dict[GrowRequest, None] = {}  # undecided; see growing.py
        self.elastic: dict[Attempt, None] = {}  # its own elastic children

        self.members: dict[str, Member] = {}
        self.brokers: list[str] = []  # as last written down
        self.drained: dict[str, str] = {}  # with the reason
        self.graph_is_stale = False
        self.draining: list[Running] = []  # runs on resources that are being given back
        self.plugin_fault: str | None = None  # the latest
        self.probes: dict[tuple[int, int], str] = {}  # see health.py
        self.fail_anywhere: set[Demand] = set()

        self.lanes: WeakValueDictionary[Shape, Lane] = WeakValueDictionary()
        self.hungry: set[str] = set()  # nodes that may want more attempts standing by
        self.typical_seconds: dict[Demand, float] = {}
        self.last_standby: tuple[int, float] | None = None  # its rank in the queue
        self.seats: dict[tuple[Allocation, Shape, bool], dict[str, Seat]] = {}

        self.outbox: defaultdict[str, list[Order]] = defaultdict(list)
        self.changes = Changes()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._ids = count((epoch << _EPOCH_SHIFT) + 1)

    def new_id(self) -> int:
        return next(self._ids)

    def record(self, kind: str, detail: str | None = None, job: int | None = None) -> None:
        # A name or path that is not UTF-8 would fail the whole commit.
        detail = detail and detail.encode(errors="replace").decode()
        self.changes.rows.events.append((self.now, job, None, kind, detail))

    def touch(self, attempt: Attempt) -> None:
        self.changes.attempts[attempt.id] = attempt
        self.changes.jobs[attempt.job.id] = attempt.job

    def at(self, moment: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (moment, self.new_id(), action))

    def run_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()

    @property
    def wake_at(self) -> float | None:
        moments = [self._timers[0][0]] if self._timers else []
        if self.open and not (self.stopping or self.paused) and self.dispatcher.wake_at is not None:
            moments.append(self.dispatcher.wake_at)
        return min(moments, default=None)
