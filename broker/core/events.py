"""All that can happen to the core."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nestor.protocol.errors import NestorError, StorageError
from nestor.protocol.leader_channel import CommandEnded, PassSignal, Stop
from nestor.protocol.orders import Inventory, Report
from nestor.protocol.requests import Envelope, Request
from nestor.resources.graph import Vertex
from nestor.storage.epoch import Appended


class Turn(NamedTuple):
    """The events at hand are in, or a `WakeAt` has come. The scheduler runs only now."""


class Requested(NamedTuple):
    """A client asks for something. It gets one `Reply` with this id, unless it is `Abandoned`."""

    id: int
    request: Request[Any]  # whose arguments have been checked against its operation
    envelope: Envelope


class OutputWanted(NamedTuple):
    """The `Reply` has the pages as this node reads them, or None if it cannot be asked."""

    id: int
    node: str
    cursors: tuple[tuple[str, int, bool], ...]
    last_bytes: int | None


class Abandoned(NamedTuple):
    """Nobody waits for this reply any more."""

    id: int


class ClientConnected(NamedTuple):
    client: bytes


class ClientDisconnected(NamedTuple):
    client: bytes
    grace_seconds: float  # in which it may come back, if only its route has broken


class NodeConnected(NamedTuple):
    """A node's broker has begun a session. It repeats its reports next."""

    vertex: Vertex
    inventory: Inventory


class NodeReported(NamedTuple):
    node: str
    reports: Sequence[Report]


class NodeSilent(NamedTuple):
    node: str
    is_silent: bool


class NodeGone(NamedTuple):
    """A node has left, or its lease has run out. Either way, its tasks are gone."""

    node: str
    reason: str
    expected: bool


class CommitBegins(NamedTuple):
    """The database can take the changes so far. If there are any, the core gives a `Write`."""


class CommitEnded(NamedTuple):
    """Every `Write` so far is synced or, with a failure, will be tried again."""

    failure: StorageError | None = None


class Answered(NamedTuple):
    """The result of an effect that has a `question`."""

    question: int
    body: Any = None
    error: NestorError | None = None


class FilesWritten(NamedTuple):
    """The output of an attempt that has ended is in its files, unless there was a failure."""

    attempt: int
    failure: str | None


class FilesAppended(NamedTuple):
    """How far the files that are appended to have come, for the next leader to go on from."""

    positions: Sequence[Appended]


NodeEvent = NodeConnected | NodeReported | NodeSilent | NodeGone
Event = (
    Turn
    | (Requested | OutputWanted | Abandoned | ClientConnected | ClientDisconnected)
    | NodeEvent
    | (CommitBegins | CommitEnded | Answered | FilesWritten | FilesAppended)
    | (CommandEnded | Stop | PassSignal)
)
