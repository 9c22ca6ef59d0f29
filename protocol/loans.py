"""The messages of a fan-out, in which a parent lends chunks of an array to its children."""

from typing import NamedTuple

from nestor.protocol.arrays import Ranges


class Chunk(NamedTuple):
    """Some elements of an array, as an array that a child can submit to itself."""

    job: int  # the parent's array
    spec: bytes
    blobs: tuple[bytes, ...]
    argv: tuple[bytes, ...]


class ChunkReport(NamedTuple):
    """What has become of a chunk since the last report on it."""

    job: int  # the parent's array
    chunk: int  # the child's own array
    outcomes: dict[str, Ranges]
    returned: Ranges
    running: int
    cpu_seconds: float


# Elements that were cancelled while lent: their array, their indexes, and the number of the latest
# exchange by then. The news may pass that exchange's reply, or come after a later one.
Revoked = tuple[int, Ranges, int]


class LoanNews(NamedTuple):
    has_more: bool  # for a child that last asked in vain
    needs_inventory: bool  # the parent has a new leader, which does not know of the loans
    revoked: list[Revoked]
