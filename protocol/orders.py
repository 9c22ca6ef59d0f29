"""What the leader tells a node, and what the node reports back.

The leader's own node gets the same messages as any other. A node's broker passes most of them on
to its launcher as they are. The tasks that one attempt has on one node are its *part* there.
"""

from typing import Any, NamedTuple

from nestor.protocol.wire import Codec

Variables = dict[bytes, bytes]


class Slot(NamedTuple):
    """The resources of a part. A standby attempt inherits the slot of the one that it follows."""

    allocation: Any  # packed; the node hands it back to a restarted leader
    tasks: tuple[tuple[tuple[int, ...], Variables], ...]  # the CPUs and variables of each task
    whole: tuple[tuple[int, ...], Variables]  # the same for a process that gets all of the part
    layout: tuple[tuple[str, int], ...]  # every node of the attempt, with its number of tasks
    first_rank: int
    size: int


class Launch(NamedTuple):
    attempt: int  # unique for the life of the instance: the epoch is in its high bits
    job: int
    position: int
    number: int
    argv: tuple[bytes, ...]
    cwd: bytes
    environment: bytes  # the digest of a `Define`
    variables: Variables
    standby_queue: int  # attempts of one queue may use each other's slots; 0 is none
    slot: tuple[Any, ...] | None  # a `Slot`; None: stand by for the next that its queue frees
    time_limit: float | None = None
    warning: tuple[int, float] | None = None
    files: tuple[bytes | None, bytes | None, bytes | None] | None = None  # input, output, error
    attached: bool = False
    hosts_mpirun: bool = False  # the part stays open for `Execute`, even with no task
    is_broker: bool = False  # the task is a child's broker, which signals its own descendants
    collected: tuple[int, ...] = ()  # streams that are captured, as the leader writes their files
    script: bytes | None = None  # the stored copy of the first word
    submitted_in: bytes | None = None  # given if `cwd` is this run's own, and may have to be made

    @property
    def job_id(self) -> str:
        """As users write it."""
        index = self.variables.get(b"NESTOR_ARRAY_INDEX", b"")
        return f"{self.job}_{index.decode()}" if index.isdigit() else str(self.job)


class Define(NamedTuple):
    digest: bytes
    environment: bytes
    forget_others: bool


class Kill(NamedTuple):
    attempt: int
    grace_seconds: float


class Signal(NamedTuple):
    attempt: int
    number: int


class Limit(NamedTuple):
    attempt: int
    time_limit: float | None


class KeepSlot(NamedTuple):
    """This attempt's resources are changing, so none may inherit its slot."""

    attempt: int


class ReturnStandby(NamedTuple):
    """Return every standby attempt."""


class Input(NamedTuple):
    question: int
    attempt: int
    data: bytes  # empty at the end of input
    piece: tuple[bytes, int] = (b"", 0)  # the client and its request, which tell a repeat


class Execute(NamedTuple):
    """Run one more process within a part, for `mpirun`. Answered with its exit status."""

    question: int
    attempt: int
    argv: tuple[bytes, ...]


class ReadOutput(NamedTuple):
    question: int
    cursors: tuple[tuple[Any, ...], ...]
    last_bytes: int | None = None


class PassBarrier(NamedTuple):
    attempt: int
    puts: Variables


class Synced(NamedTuple):
    """The node may forget these attempts."""

    attempts: tuple[int, ...]


class Lease(NamedTuple):
    """From a broker to its launcher: kill everything at this monotonic time, unless renewed."""

    until: float
    clock_offset: float  # the leader's time minus this node's monotonic time


Order = (
    Launch
    | Define
    | Kill
    | Signal
    | Limit
    | ReturnStandby
    | Input
    | Execute
    | ReadOutput
    | PassBarrier
) | (KeepSlot | Synced | Lease)


class Started(NamedTuple):
    attempt: int
    at: float


class OutputBegan(NamedTuple):
    attempt: int
    segment: str
    offset: int


class Ended(NamedTuple):
    attempt: int
    at: float
    state: str  # completed, failed, timeout or interrupted
    exit_code: int | None = None
    signal: int | None = None
    reason: str | None = None
    cpu_seconds: float = 0.0
    max_rss_bytes: int | None = None
    output_bytes: int = 0  # what the tasks wrote, whether or not it could be kept
    suspect: bool = False  # the site may have signalled the tasks, and not yet the brokers
    successor: int = 0  # the standby attempt that took the slot


class Returned(NamedTuple):
    """An attempt that never started: it stood by, or its launcher is taking no work."""

    attempt: int


class EnterBarrier(NamedTuple):
    attempt: int
    number: int  # counts the attempt's barriers
    puts: Variables


class Answer(NamedTuple):
    question: int
    body: Any


class HeldPart(NamedTuple):
    attempt: int
    job: int
    position: int
    number: int
    allocation: Any  # packed; None while it stands by
    started_at: float | None
    ended: bool
    collected: tuple[int, ...] = ()


class Inventory(NamedTuple):
    """A node's first report in each session: all that it holds. It then repeats its reports."""

    held: tuple[tuple[Any, ...], ...]  # each a `HeldPart`


class Noted(NamedTuple):
    """From a launcher to its broker, in a batch of its own: lines for the node's log."""

    notes: tuple[tuple[Any, ...], ...]  # each a `Note`


Report = Started | OutputBegan | Ended | Returned | EnterBarrier | Answer | Inventory | Noted

ORDERS: Codec[Order] = Codec(
    {
        0: Launch,
        1: Define,
        2: Kill,
        3: Signal,
        4: Limit,
        5: ReturnStandby,
        6: Input,
        7: Execute,
        8: ReadOutput,
        9: PassBarrier,
        10: KeepSlot,
        11: Synced,
        12: Lease,
    }
)
REPORTS: Codec[Report] = Codec(
    {
        0: Started,
        1: OutputBegan,
        2: Ended,
        3: Returned,
        4: EnterBarrier,
        5: Answer,
        6: Inventory,
        7: Noted,
    }
)
