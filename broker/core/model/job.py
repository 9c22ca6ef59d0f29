"""A job has one element, or many if it is an array. Each element is in one of these places:

blocked ──▶ ready ──▶ attempt ──▶ ended
              ▲          │
              └──────────┘  interrupted, or failed with retries left
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from nestor.broker.core.elements import Elements
from nestor.protocol.idset import IdSet
from nestor.scheduler_plugins.engine.dispatcher import Demand, Waiting
from nestor.storage.jobs.loading import Tries

_NO_POSITIONS = IdSet()


@dataclass(eq=False)
class Environment:
    digest: bytes
    packed: bytes


@dataclass(eq=False)
class StandbyQueue:
    """For one shape and by node: how many attempts run, and how many stand by behind them."""

    id: int
    running: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    waiting: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))


@dataclass(eq=False)
class Template(Elements):
    """What all jobs with one spec share."""

    digest: bytes
    environment: Environment
    standby_queue: StandbyQueue | None  # None if such jobs never stand by
    demand: Demand  # of the latest such job, for the next to share


class Progress:
    """How far a job has come."""

    __slots__ = (
        *("attempts", "corrections", "counts", "cpu_seconds", "delayed", "ended_at", "gates"),
        *("has_shared_files", "is_out_of_time", "max_rss_bytes", "offered", "ready", "reason"),
        *("running", "started_at", "subsets", "tries", "unfinished"),
    )

    def __init__(self, unfinished: IdSet) -> None:
        self.unfinished = unfinished
        self.ready = unfinished.copy()
        self.attempts: dict[int, int] = {}  # their ids, by position
        self.delayed: dict[int, str] = {}  # why each is not ready yet
        self.gates: dict[int, IdSet] = {}  # the positions that wait for each `aftercorr` array
        self.tries: dict[int, Tries] = {}  # only of elements that have been tried before
        self.counts: dict[str, int] = {}  # of ended elements, by state
        self.running = 0
        self.started_at: float | None = None
        self.ended_at: float | None = None
        self.reason: str | None = None
        self.cpu_seconds = 0.0
        self.max_rss_bytes: int | None = None
        self.corrections = 0  # that are under way; meanwhile the job neither runs nor ends
        self.has_shared_files = False  # that the leader has been asked to keep up to date
        self.is_out_of_time = False  # what it has left must wait for another allocation
        # Only if its rows give resources; see subsets.py.
        self.offered = _NO_POSITIONS
        self.subsets: dict[int, Subset] = {}  # by variant


class Job(Waiting):
    """An active job. It is small until something happens to it, as very many may be waiting."""

    __slots__ = ("_progress", "argv", "blockers", "is_held", "template")

    def __init__(self, id: int, template: Template, argv: bytes, submitted_at: float) -> None:
        super().__init__(id, template.demand, submitted_at, count=0)
        self.template = template
        self.argv = argv  # packed
        self.blockers = 0  # unmet dependencies, and a begin time still to come
        self.is_held = False
        self._progress: Progress | None = None

    @property
    def has_progress(self) -> bool:
        return self._progress is not None

    @property
    def progress(self) -> Progress:
        if self._progress is None:
            self._progress = Progress(IdSet.below(self.template.size))
        return self._progress

    @property
    def attempts(self) -> Mapping[int, int]:
        """Ids by position. Unlike `progress`, asking leaves a waiting job as small as it was."""
        return self._progress.attempts if self._progress else {}

    @property
    def has_ended(self) -> bool:
        return self._progress is not None and self._progress.ended_at is not None

    def demand_at(self, position: int) -> Demand:
        if not self.template.spec.variants:
            return self.demand
        shape, time_limit, priority = self.template.spec.variant(position)
        return self.demand._replace(shape=shape, time_limit=time_limit, priority=priority)


class Subset(Waiting):
    """Those ready elements of an array whose rows ask for the same as the one at `position`."""

    __slots__ = ("job", "ready")

    def __init__(self, job: Job, position: int) -> None:
        super().__init__(job.id, job.demand_at(position), job.submitted_at, count=0)
        self.job = job
        self.ready = IdSet()
