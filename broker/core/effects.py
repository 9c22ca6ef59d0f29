"""All that the core can have its caller do. One with a `question` is due an `Answered` event."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nestor.broker.core.elements import Elements
from nestor.protocol.errors import NestorError
from nestor.protocol.leader_channel import Failed, Finished, Notice, Ready, Stopping
from nestor.protocol.orders import Order
from nestor.protocol.requests import Request
from nestor.storage.jobs.rows import Rows
from nestor.storage.jobs.work import Work


class SendOrders(NamedTuple):
    node: str
    orders: list[Order]


class Reply(NamedTuple):
    id: int
    body: Any
    error: NestorError | None


class WakeAt(NamedTuple):
    """Give the core a `Turn` at this time at the latest. It replaces any earlier `WakeAt`."""

    moment: float


class CommitWithin(NamedTuple):
    """There are changes, so say `CommitBegins` within this time."""

    seconds: float


class Write(NamedTuple):
    rows: Rows


class Read(NamedTuple):
    """Run this between two commits."""

    question: int
    work: Work[Any]


class Transact(NamedTuple):
    """Run this in the next commit, after its `Write`, and answer right after `CommitEnded`."""

    question: int
    work: Work[Any]


class AskParent(NamedTuple):
    """Requests must reach the parent in the order of these effects."""

    question: int
    request: Request[Any]


class CopyOutput(NamedTuple):
    """Copy an attempt's output into its files. It comes again whenever there is more to know."""

    attempt: int
    job: int
    own_paths: Mapping[int, bytes]  # by stream
    shared_paths: Mapping[int, bytes]  # which other elements write too
    appends: bool
    parts: Mapping[str, tuple[str, int, int | None]]  # by node: segment, offset and final size
    has_ended: bool  # then `FilesWritten` is due
    is_last: bool  # of its element, so that the shared files take its output


class RewriteSharedFiles(NamedTuple):
    """The files that an array's elements share may hold outdated output.

    They are written anew before any more goes into them, or at once if there is a question. Its
    answer is what went wrong, if anything.
    """

    job: int
    elements: Elements
    question: int | None = None


class ForgetSharedFiles(NamedTuple):
    job: int


Effect = (
    (SendOrders | Reply | WakeAt | AskParent)
    | (CommitWithin | Write | Read | Transact)
    | (CopyOutput | RewriteSharedFiles | ForgetSharedFiles)
    | (Ready | Stopping | Notice | Finished | Failed)
)
