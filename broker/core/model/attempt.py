"""An attempt is one try of one element. Running the element again is a new attempt.

An attempt's tasks on one node are its *part* there. The attempt is always in one state:

             place               start              exit             record
    NEW ───────────▶ STARTING ──────────▶ RUNNING ────────▶ EXITED ──────────▶ ENDED
     │                ▲     │ kill           │ kill         ▲    │ copy output   ▲
     │ line up  place │     └───────────┐    │              │    ▼               │
     └─▶ STANDING_BY ─┘                 ▼    ▼         exit │   WRITING_FILES ───┘
             │ kill                    KILLING ─────────────┘              record
             │                            ▲ place
             └─▶ WITHDRAWING ─────────────┘

NEW            It has been made, and lasts only until the same step places it or lines it up.
STANDING_BY    It waits on a node, with no resources, for those of a running attempt of its shape.
WITHDRAWING    It was killed while it stood by. Its node may have started it in the meantime.
STARTING       It holds resources, and no node has reported its start yet.
RUNNING        A node has started its tasks.
KILLING        Its parts are being killed, for a `kill_reason` or because one part has settled the
               outcome. It holds its resources until the last part has ended.
EXITED         Every part has ended and the resources are free. It stays here only while its
               outcome is in doubt: the allocation may be ending, or the node may be at fault.
WRITING_FILES  Its outcome is settled, and counts once the leader has copied its output to files.
ENDED          Its element has the result, or is back in the queue.

There is one way to `place`, which is `placing.place`, and one way to `exit`, which is
`reports.end_part`. An attempt can exit before it runs, as its node may refuse it or be lost.

Only `transition` changes the state, and questions about several states go through the properties
below. So a state such as SUSPENDED, which holds resources but does not run, takes a row in the
table, a trigger each way from RUNNING, and a place in `HOLDING_RESOURCES`.
"""

from enum import StrEnum, auto
from typing import NamedTuple

from nestor.broker.core.model.job import Job, StandbyQueue
from nestor.broker.core.model.timers import Timer
from nestor.protocol.orders import Ended, Variables
from nestor.protocol.states import CANCELLED
from nestor.scheduler_plugins.engine.dispatcher import Running
from nestor.storage.jobs.loading import Tries


class AttemptState(StrEnum):
    NEW = auto()
    STANDING_BY = auto()
    WITHDRAWING = auto()
    STARTING = auto()
    RUNNING = auto()
    KILLING = auto()
    EXITED = auto()
    WRITING_FILES = auto()
    ENDED = auto()


class Trigger(StrEnum):
    LINE_UP = auto()
    PLACE = auto()
    START = auto()
    KILL = auto()
    EXIT = auto()
    COPY_OUTPUT = auto()
    RECORD = auto()


NEW, STANDING_BY, WITHDRAWING, STARTING, RUNNING, KILLING, EXITED, WRITING_FILES, ENDED = (
    AttemptState
)
LINE_UP, PLACE, START, KILL, EXIT, COPY_OUTPUT, RECORD = Trigger

TRANSITIONS: dict[AttemptState, dict[Trigger, AttemptState]] = {
    NEW: {PLACE: STARTING, LINE_UP: STANDING_BY},
    STANDING_BY: {PLACE: STARTING, KILL: WITHDRAWING, EXIT: EXITED},
    WITHDRAWING: {PLACE: KILLING, KILL: WITHDRAWING, EXIT: EXITED},
    STARTING: {START: RUNNING, KILL: KILLING, EXIT: EXITED},
    RUNNING: {KILL: KILLING, EXIT: EXITED},
    KILLING: {START: KILLING, KILL: KILLING, EXIT: EXITED},
    EXITED: {RECORD: ENDED, COPY_OUTPUT: WRITING_FILES},
    WRITING_FILES: {RECORD: ENDED},
    ENDED: {},
}
WAITING_FOR_RESOURCES = frozenset({STANDING_BY, WITHDRAWING})
HOLDING_RESOURCES = frozenset({STARTING, RUNNING, KILLING})
BEING_KILLED = frozenset({WITHDRAWING, KILLING})


class KillReason(NamedTuple):
    """Why the leader ends an attempt, or why it does not believe what the tasks report."""

    outcome: str  # cancelled, timeout or interrupted
    text: str
    overrides: bool = False  # it stands even if the tasks turn out to have ended on their own
    is_loss: bool = False  # it counts towards the most that an element may be lost


class Attempt:
    __slots__ = (
        *("barrier", "collected", "cpu_seconds", "demand", "ended_at", "has_grant", "id", "index"),
        *("is_final", "is_instance", "is_one_process", "job", "kill_reason", "max_rss_bytes"),
        *("nodes", "open_nodes", "outcome", "output", "position", "progress", "run"),
        *("standby_queue", "started_at", "state", "tries", "warning_timer"),
    )

    def __init__(self, id: int, job: Job, position: int, tries: Tries, nodes: tuple[str, ...]):
        spec, indexes = job.template.spec, job.template.indexes
        self.id = id
        self.job = job
        self.progress = job.progress
        self.position = position
        self.index = indexes.index(position) if indexes else None
        self.tries = tries  # including this one
        self.state = NEW

        # How it runs. A later `update` of its job does not change the demand.
        self.demand = job.demand_at(position) if spec.variants else job.demand
        self.nodes = nodes
        self.open_nodes = set(nodes)  # where its part has not ended
        self.run: Running | None = None  # its entry in the ledger
        self.standby_queue: StandbyQueue | None = None  # that it waits in, or passes resources to
        self.is_instance = spec.child is not None  # whose first part passes signals to the others
        self.is_one_process = spec.once or self.is_instance  # the later parts only hold their nodes
        self.has_grant = False  # its resources may change, so they are kept for no other job
        self.collected: tuple[int, ...] = ()  # the streams whose files the leader writes
        self.barrier: dict[str, tuple[int, Variables]] | None = None  # who has entered, by node
        self.warning_timer: Timer | None = None

        # What has come of it
        self.started_at: float | None = None
        self.ended_at: float | None = None
        self.kill_reason: KillReason | None = None
        self.outcome: Ended | None = None  # of the first part that went wrong, else of any
        self.is_final = False  # it has given its element the result
        self.cpu_seconds = 0.0
        self.max_rss_bytes: int | None = None
        self.output: dict[str, tuple[str, int, int | None]] = {}  # segment, offset, size by node

    def transition(self, trigger: Trigger) -> None:
        try:
            self.state = TRANSITIONS[self.state][trigger]
        except KeyError:
            raise AssertionError(f"an attempt that is {self.state} cannot {trigger}") from None

    @property
    def stands_by(self) -> bool:
        return self.state in WAITING_FOR_RESOURCES

    @property
    def is_being_killed(self) -> bool:
        return self.state in BEING_KILLED

    @property
    def is_cancelled(self) -> bool:
        return self.kill_reason is not None and self.kill_reason.outcome == CANCELLED

    @property
    def signalled_nodes(self) -> list[str]:
        """Where its signals and time limits go."""
        nodes = self.nodes[:1] if self.is_instance else self.nodes
        return [node for node in nodes if node in self.open_nodes]
