"""What is left of a purged job: how it ended, and what would make a submit a repeat of it.

So waiting for it, depending on it and submitting it again all work as they did before.
"""

import sqlite3
from typing import NamedTuple

from nestor.protocol.arrays import Ranges
from nestor.protocol.errors import RefusedError
from nestor.protocol.idset import IdSet
from nestor.protocol.wire import pack, unpack


class Outcomes(NamedTuple):
    """Of the elements of an array, by position."""

    indexes: Ranges
    ended: dict[str, IdSet]
    never_started: IdSet

    def pack(self) -> bytes:
        ended = {state: positions.ranges() for state, positions in self.ended.items()}
        return pack((self.indexes, ended, self.never_started.ranges()))

    def state_at(self, position: int) -> str:
        return next(state for state, positions in self.ended.items() if position in positions)


class PurgedJob(NamedTuple):
    id: int
    name: str
    key: str | None
    fingerprint: bytes | None
    command_run: int | None
    state: str
    started: bool
    exit_code: int | None
    signal: int | None
    submitted_at: float
    ended_at: float
    packed_outcomes: bytes | None

    @property
    def outcomes(self) -> Outcomes:
        if self.packed_outcomes is None:
            return Outcomes((), {self.state: IdSet.below(1)}, IdSet.below(int(not self.started)))
        indexes, ended, never_started = unpack(self.packed_outcomes)
        by_state = {state: IdSet(ranges) for state, ranges in ended.items()}
        return Outcomes(indexes, by_state, IdSet(never_started))


def find_purged(database: sqlite3.Connection, job: int) -> PurgedJob | None:
    row = database.execute("SELECT * FROM tombstones WHERE id = ?", (job,)).fetchone()
    return PurgedJob._make(row) if row else None


def missing_job(database: sqlite3.Connection, job: int) -> RefusedError:
    """The answer to a request that needs the row of a job, and found none."""
    if purged := find_purged(database, job):
        return RefusedError(
            f"job {job} was purged; `nestor status {job}` shows the little that is left "
            f"(it ended as {purged.state})"
        )
    return RefusedError(f"there is no job {job}; `nestor status --all` lists the jobs")
