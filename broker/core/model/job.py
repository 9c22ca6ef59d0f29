"""The things that the core keeps track of.

A job has one element, or many if it is an array. An element is tried by one attempt at a time:

    blocked -> ready -> attempt (standing by -> running) -> ended
                 ^         |
                 +---------+  returned, interrupted, or failed with retries left

Nothing is ever revived: running an element again is a new attempt with a new id.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nestor.broker.core.parent.grant import Tenancy
from nestor.protocol.arrays import Indexes, Items
from nestor.protocol.idset import IdSet
from nestor.protocol.invocation import invoke
from nestor.protocol.orders import Ended, Variables
from nestor.protocol.placeholders import element_values
from nestor.protocol.spec import JobSpec
from nestor.protocol.states import COMPLETED
from nestor.resources.graph import Vertex
from nestor.scheduler_plugins.engine.dispatcher import Demand, Running, Waiting
from nestor.storage.jobs.loading import Tries

_NO_POSITIONS = IdSet()


@dataclass(eq=False)
class Environment:
    digest: bytes
    packed: bytes


@dataclass(eq=False)
class Lane:
    """The seats of one shape on each node, and the attempts that stand by for them."""

    id: int
    seats: Counter[str] = field(default_factory=Counter)
    standby: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True, weakref_slot=True, eq=False)
class Template:
    """What all jobs with one spec share."""

    digest: bytes
    spec: JobSpec
    environment: Environment
    indexes: Indexes | None
    items: Items | None
    lane: Lane | None  # None if such jobs never stand by
    demand: Demand  # of the latest such job, for the next to share
    shared_streams: Sequence[int] = ()  # that several elements write to one file

    @property
    def size(self) -> int:
        return self.indexes.size if self.indexes else 1

    def index(self, position: int) -> int | None:
        return self.indexes.index(position) if self.indexes else None

    @property
    def replaces_shared_files(self) -> bool:
        return bool(self.shared_streams) and not self.spec.append

    def values(self, position: int) -> dict[bytes, bytes]:
        """What an element's placeholders stand for."""
        if self.indexes is None:
            return {}
        row = self.items.row(position) if self.items else ()
        return element_values(self.indexes.index(position), self.spec.columns, row)

    def paths(self, job: int, position: int, number: int) -> dict[int, bytes]:
        """By stream, the file of one attempt."""
        job_id = b"%d" % (self.spec.origin or job)
        _, cwd, _, files = invoke(self.spec, (), self.values(position), job_id, b"%d" % number)
        return {
            stream: os.path.normpath(os.path.join(cwd, path))
            for stream, path in enumerate(files or ())
            if stream and path
        }


@dataclass(eq=False)
class SharedFiles:
    """Of the files that an array's elements share, those that hold nothing outdated."""

    current: set[bytes] = field(default_factory=set)
    failure: str | None = None


class Progress:
    """How far a job has come."""

    __slots__ = (
        *("attempts", "counts", "cpu_seconds", "delayed", "ended_at", "gates", "max_rss_bytes"),
        *("ready", "reason", "running", "started_at", "tries", "unfinished"),
        *("corrections", "offered", "shared_files", "subsets"),
    )

    def __init__(self, unfinished: IdSet) -> None:
        self.unfinished = unfinished
        self.ready = unfinished.copy()
        self.attempts: dict[int, Attempt] = {}  # by position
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
        self.shared_files: SharedFiles | None = None  # None until they have been written anew
        # Only if its rows give resources; see subsets.py.
        self.offered = _NO_POSITIONS
        self.subsets: dict[int, Subset] = {}  # by variant


class Job(Waiting):
    """An active job. It is small until something happens to it, as very many may be waiting."""

    __slots__ = ("_progress", "argv", "blockers", "held", "template")

    def __init__(self, id: int, template: Template, argv: bytes, submitted_at: float) -> None:
        super().__init__(id, template.demand, submitted_at, count=0)
        self.template = template
        self.argv = argv  # packed
        self.blockers = 0  # unmet dependencies, and a begin time still to come
        self.held = False
        self._progress: Progress | None = None

    @property
    def touched(self) -> bool:
        return self._progress is not None

    @property
    def progress(self) -> Progress:
        if self._progress is None:
            self._progress = Progress(IdSet.below(self.template.size))
        return self._progress

    @property
    def attempts(self) -> Mapping[int, "Attempt"]:
        """By position. Unlike `progress`, asking leaves a waiting job as small as it was."""
        return self._progress.attempts if self._progress else {}

    @property
    def ended(self) -> bool:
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


class Verdict(NamedTuple):
    """Why the leader is ending an attempt."""

    state: str  # cancelled, timeout or interrupted
    reason: str
    overrides: bool = False  # it stands even if the tasks turn out to have ended on their own
    is_loss: bool = False


class Attempt:
    __slots__ = (
        *("barrier", "cpu_seconds", "ended_at", "final", "id", "job", "lane", "max_rss_bytes"),
        *("nodes", "open", "outcome", "output", "position", "run", "standing_by", "started_at"),
        *("awaits_files", "collected", "has_grown", "tenancy", "tries", "verdict"),
    )

    def __init__(self, id: int, job: Job, position: int, tries: Tries, nodes: tuple[str, ...]):
        self.id = id
        self.job = job
        self.position = position
        self.tries = tries  # including this one
        self.nodes = nodes
        self.open = set(nodes)  # where its part has not ended
        self.run: Running | None = None  # while it holds resources
        self.lane: Lane | None = None
        self.standing_by = False
        self.started_at: float | None = None
        self.ended_at: float | None = None
        self.verdict: Verdict | None = None
        self.outcome: Ended | None = None  # of the first part that went wrong, else of any
        self.final = False
        self.has_grown = False
        self.cpu_seconds = 0.0
        self.max_rss_bytes: int | None = None
        self.output: dict[str, tuple[str, int, int | None]] = {}  # segment, offset, size by node
        self.barrier: dict[str, tuple[int, Variables]] | None = None
        self.tenancy: Tenancy | None = None
        self.collected: tuple[int, ...] = ()  # the streams whose files the leader writes
        self.awaits_files = False  # it has its outcome, which counts once they are written

    @property
    def demand(self) -> Demand:
        return self.job.demand_at(self.position)

    @property
    def is_one_process(self) -> bool:
        """Whether the first part is the job, and those on other nodes only keep it company."""
        spec = self.job.template.spec
        return spec.once or spec.child is not None or self.has_grown

    @property
    def doomed(self) -> bool:
        """Whether the parts that are still open have to be killed."""
        if self.outcome is None or self.verdict:
            return self.verdict is not None
        return self.outcome.state != COMPLETED or self.is_one_process

    @property
    def commanded_nodes(self) -> set[str]:
        """Where signals and time limits go. A child's supervisor speaks for all its nodes."""
        return self.open & {self.nodes[0]} if self.job.template.spec.child else self.open


@dataclass(slots=True, eq=False)
class Member:
    """A node of the instance, present or lost."""

    vertex: Vertex
    present: bool = True
    is_lost: bool = False  # rather than gone by agreement
    silent: bool = False  # not heard from lately, though its lease still runs
    attempts: dict[int, Attempt] = field(default_factory=dict)  # with an open part here
    strays: set[int] = field(default_factory=set)  # attempts that no longer count, being killed
    environments: set[bytes] = field(default_factory=set)  # that its launcher knows
    quick_failures: list[Attempt] = field(default_factory=list)  # in a row; see health.py
    last_success_at: float = 0.0
    on_trial: bool = False
    on_record: bool = False

    @property
    def in_doubt(self) -> bool:
        """Whether it gets no work for now, for a reason that will pass."""
        return self.present and (
            self.silent or self.on_trial or bool(self.strays) or not self.on_record
        )
