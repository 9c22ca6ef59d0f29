"""The data that the path of a plain job works on. Each feature keeps its own beside it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakValueDictionary

from nestor.broker.core.effects import Effect
from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.hooks import Hooks
from nestor.broker.core.model.job import Environment, Job, StandbyQueue, Template
from nestor.broker.core.model.node import Node
from nestor.broker.core.model.procedures import Procedures
from nestor.broker.core.model.timers import Timer, Timers
from nestor.protocol.errors import StorageError
from nestor.protocol.orders import Order, Slot
from nestor.protocol.settings import Settings
from nestor.protocol.shape import Shape
from nestor.protocol.spec import DependencyKind
from nestor.resources.allocation import Allocation
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins.engine.dispatcher import Demand, Dispatcher, Running
from nestor.storage.jobs.rows import Rows
from nestor.storage.state_dir import StateDir

_EPOCH_SHIFT = 40


@dataclass(eq=False)
class Changes:
    """What goes into one commit."""

    jobs: dict[int, Job] = field(default_factory=dict)
    attempts: dict[int, Attempt] = field(default_factory=dict)
    rows: Rows = field(default_factory=Rows)
    ended: list[Attempt] = field(default_factory=list)  # as the commit began
    actions: list[Callable[[], None]] = field(default_factory=list)  # see `after_commit`
    is_urgent: bool = False  # something can go on only once they are synced
    are_synced: bool = False

    def __bool__(self) -> bool:
        return self.is_urgent or self.has_rows

    @property
    def has_rows(self) -> bool:
        rows = self.rows
        return bool(self.jobs or self.attempts or rows.events or rows.facts or rows.grants)


@dataclass
class Dependents:
    """The jobs that depend on one job."""

    by_index: dict[int | None, list[tuple[Job, DependencyKind]]] = field(default_factory=dict)
    corresponding: dict[Job, None] = field(default_factory=dict)  # by `aftercorr`
    know_of_start: bool = False


@dataclass
class Standby:
    """What jobs/standby.py keeps."""

    queues: WeakValueDictionary[Shape, StandbyQueue] = field(default_factory=WeakValueDictionary)
    nodes_to_fill: set[str] = field(default_factory=set)
    typical_seconds: dict[Demand, float] = field(default_factory=dict)
    last_rank: tuple[int, float] | None = None  # in the queue, of the latest job that was lined up


class State:
    def __init__(self, settings: Settings, dispatcher: Dispatcher, epoch: int, now: float) -> None:
        self.settings = settings
        self.state_dir = StateDir(settings.state_dir)
        self.now = now
        self.is_open = False  # the nodes have reported, so jobs may start
        self.is_stopping = False
        self.storage_failure: StorageError | None = None  # nothing starts while there is one

        # Jobs
        self.jobs: dict[int, Job] = {}  # until their end is synced
        self.last_job_id = 0  # the highest so far
        self.attempts: dict[int, Attempt] = {}  # until they have ended
        self.unsynced: set[int] = set()  # attempts that have ended, which their nodes must keep
        self.dependents: dict[int, Dependents] = {}
        self.begin_timers: dict[int, Timer] = {}
        self.standby = Standby()
        self.templates: WeakValueDictionary[bytes, Template] = WeakValueDictionary()
        self.environments: WeakValueDictionary[bytes, Environment] = WeakValueDictionary()

        # Resources
        self.dispatcher = dispatcher  # the scheduler's queue and the ledger
        self.plugin_fault: str | None = None  # the latest
        self.nodes: dict[str, Node] = {}
        self.granted: ResourceGraph | None = None  # in a child, with what it is giving back
        self.overhanging: list[Running] = []  # runs that hold more than the graph now has
        self.slots: dict[tuple[Allocation, Shape, bool], dict[str, Slot]] = {}  # a cache

        # Ways to act
        self.hooks = Hooks()
        self.timers = Timers()
        self.procedures = Procedures(self.timers)
        self.effects: list[Effect] = []
        self.orders: defaultdict[str, list[Order]] = defaultdict(list)  # until the turn ends
        self.changes = Changes()
        self.committing: list[Changes] = []  # more than one if a commit has failed
        self.transactions = 0  # of requests, that are on their way to the disk
        self._ids = count((epoch << _EPOCH_SHIFT) + 1)

    @property
    def may_start_jobs(self) -> bool:
        return self.is_open and not (self.is_stopping or self.storage_failure)

    @property
    def is_synced(self) -> bool:
        return not (self.changes or self.committing or self.transactions)

    @property
    def has_strays(self) -> bool:
        """Whether some node runs what this leader does not count, and may be using anything."""
        return any(node.is_present and node.strays for node in self.nodes.values())

    @property
    def whole_graph(self) -> ResourceGraph:
        """Has all that any attempt may hold, which the dispatcher's graph need not."""
        return self.dispatcher.graph if self.granted is None else self.granted

    def attempts_of(self, job: Job) -> list[Attempt]:
        return [self.attempts[attempt] for attempt in job.attempts.values()]

    def attempt_at(self, job: Job, position: int) -> Attempt | None:
        return self.attempts.get(job.attempts.get(position, 0))

    def new_id(self) -> int:
        """Unique for the life of the instance."""
        return next(self._ids)

    def send(self, node: str, order: Order) -> None:
        self.orders[node].append(order)

    def record(self, kind: str, detail: str | None = None, job: int | None = None) -> None:
        """Add a line to what `nestor events` shows."""
        # A name or path that is not UTF-8 would fail the whole commit.
        detail = detail and detail.encode(errors="replace").decode()
        self.changes.rows.events.append((self.now, job, None, kind, detail))

    def save_job(self, job: Job) -> None:
        self.changes.jobs[job.id] = job

    def save_attempt(self, attempt: Attempt) -> None:
        self.changes.attempts[attempt.id] = attempt
        self.changes.jobs[attempt.job.id] = attempt.job

    def after_commit(self, action: Callable[[], None]) -> None:
        """Commit at once, and act when the changes so far are synced."""
        self.changes.actions.append(action)
        self.changes.is_urgent = True
