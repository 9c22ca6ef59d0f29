"""The replies of the operations that return records. operations.py says which has which.

Making these classes takes time, so what `nestor submit` and `nestor status` load imports this file
only for type checking. Times are Unix seconds.
"""

from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

from nestor.protocol.output_page import OutputPage as OutputPage

Runner = tuple[int, int]  # the worker of a fan-out that ran an element, and the array there


class Page(TypedDict):
    next: int | None  # the `start` of the next page; None if this is the last


# Jobs


class JobRecord(TypedDict):
    """A job, an array or an element, with the fields of `JobStatus`."""

    id: str
    name: str
    state: str
    reason: str | None
    exit_code: int | None
    signal: int | None
    attempts: int
    nodes: Sequence[str]
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    expected_start: float | None
    command: Sequence[str]
    priority: int
    time_limit: float | None
    is_child: bool
    index: NotRequired[int]
    item: NotRequired[str | None]
    row: NotRequired[dict[str, str]]
    counts: NotRequired[dict[str, int]]
    reasons: NotRequired[dict[str, int]]


class JobsPage(Page):
    jobs: Sequence[JobRecord]


class ElementsPage(JobsPage):
    runners: Sequence[Runner | None]  # one for each record


class Counts(TypedDict):
    jobs: dict[str, int]  # by state
    elements: dict[str, int]
    purged: int
    children: Sequence[int]


class EventRow(NamedTuple):
    at: float
    job: int | None  # None if it concerns the instance
    element: int | None  # its index
    kind: str
    detail: str | None


class EventsPage(TypedDict):
    events: Sequence[EventRow]
    cursor: int


# Output


class ElementOutput(NamedTuple):
    """Where the output of one attempt at an element lies."""

    id: str
    position: int
    state: str
    attempts: int
    attempt_state: str | None  # of the one that was asked for; None if it has not started
    parts: Sequence[tuple[str, str, int, int | None]]  # node, segment, offset, size
    runner: Runner | None


class OutputsPage(Page):
    elements: Sequence[ElementOutput]
    file: bytes | None  # where the job was told to write instead


# The instance


class Info(TypedDict):
    uri: str
    state_dir: str
    state: str
    epoch: int
    pid: int | None  # None once it has ended
    supervisor_pid: int | None
    host: str
    depth: int
    nodes: Sequence[str]
    lost_nodes: Sequence[str]
    drained: dict[str, str]  # with the reasons
    scheduler: str
    placement: str
    predictor: str
    started_at: float
    end_time: float | None
    health: str | None  # what is wrong, if anything


class Plugins(TypedDict):
    current: dict[str, str]  # by kind
    available: dict[str, dict[str, str]]  # by kind, the description of each


class VertexUsage(TypedDict):
    name: str
    type: str
    properties: Sequence[str]
    total: dict[str, float]  # by pool
    free: dict[str, float]
    drained: bool


EdgeUsage = TypedDict("EdgeUsage", {"from": str, "to": str, "bandwidth": int | None, "used": int})


class Load(TypedDict):
    total: dict[str, float]  # by pool
    free: dict[str, float]
    edges: Sequence[EdgeUsage]


class Usage(Load):
    nodes: Sequence[str]
    vertices: Sequence[VertexUsage]


# What `nestor top` shows, with the fields of the client's `JobGlance` and `Glance`


class GlancedJob(TypedDict):
    id: str
    name: str
    state: str
    reason: str | None
    counts: dict[str, int] | None
    resources: dict[str, float]
    nodes: str | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    expected_start: float | None
    time_limit: float | None
    is_child: bool


class GlancedJobs(TypedDict):
    jobs: dict[str, int]
    elements: dict[str, int]
    running: list[GlancedJob]
    queue: list[GlancedJob]
    ended: list[GlancedJob]


class GlancedLoad(Load):
    edge_count: int


class Glanced(GlancedJobs, GlancedLoad):
    at: float
    info: Info


# The whole history


class Extent(NamedTuple):
    first_at: float | None  # when the first job came
    last_at: float  # when something last happened to a job
    has_active: bool


class Submission(NamedTuple):
    id: int
    spec: bytes  # its digest
    size: int
    name: str
    is_worker: bool
    state: str
    submitted_at: float
    ended_at: float | None
    running: int
    completed: int
    failed: int
    timeout: int
    cancelled: int


class SubmissionsPage(Page):
    rows: Sequence[Submission]
    specs: Sequence[tuple[bytes, bytes]]  # each digest with its packed spec


class Run(NamedTuple):
    """An attempt."""

    job: int
    position: int
    number: int
    final: bool
    state: str
    reason: str | None
    nodes: str
    started_at: float
    ended_at: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None


class Circumstances(NamedTuple):
    """What a replay needs to know of a job, beyond its submission and its runs."""

    id: int
    program: str
    released_at: float | None  # from its last hold
    in_children: int  # the elements that a fan-out ran


class SpansPage(Page):
    rows: Sequence[tuple[int, int, str]]  # the first position, the one after the last, the state


# The key-value store. Its pages go on from a key.


class NamesPage(TypedDict):
    names: Sequence[str]
    next: str | None


class ItemsPage(TypedDict):
    items: Sequence[tuple[str, int, bytes | None]]  # key, version, value
    next: str | None
    version: int


class ChangesPage(TypedDict):
    changes: Sequence[tuple[int, str, bytes | None]]  # version, key, and the value unless deleted
    cursor: int
