"""The data of a fan-out; fan_out.py acts on it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nestor.broker.core.model.job import Job
from nestor.protocol.arrays import Ranges
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import JobSpec


class Chunk(NamedTuple):
    job: int  # the parent's
    spec: bytes
    blobs: tuple[bytes, ...]
    argv: tuple[bytes, ...]


class ChunkReport(NamedTuple):
    job: int
    chunk: int  # the worker's own array
    outcomes: dict[str, Ranges]
    returned: Ranges
    running: int
    cpu_seconds: float


class News(NamedTuple):
    has_more: bool  # for a worker that last asked in vain
    is_in_doubt: bool
    revoked: list[tuple[int, Ranges]]


@dataclass(eq=False)
class Worker:
    job: Job
    lent: dict[int, IdSet] = field(default_factory=dict)  # by array
    running: dict[tuple[int, int], int] = field(default_factory=dict)  # by array and chunk
    revoked: list[tuple[int, Ranges]] = field(default_factory=list)  # cancelled while lent
    is_hungry: bool = False  # it last asked in vain
    is_in_doubt: bool = False  # it served an earlier leader, and has not said what it holds
    last_exchange: tuple[int, Chunk | None] = (0, None)
    last_news: tuple[tuple[bytes, int], News] | None = None  # and the request that it answered


@dataclass(eq=False)
class Family:
    """The arrays of this instance that stem from one submitted array, and their workers."""

    origin: int
    spec: JobSpec
    arrays: dict[int, Job] = field(default_factory=dict)
    workers: dict[int, Worker] = field(default_factory=dict)
    cancelled_seen: int = 0
    fruitless: int = 0
    has_returns: bool = False  # a worker has found that it borrowed too much

    @property
    def is_in_doubt(self) -> bool:
        return any(worker.is_in_doubt for worker in self.workers.values())

    def lendable(self) -> list[Job]:
        if self.is_in_doubt:
            return []
        return [
            job
            for job in self.arrays.values()
            if job.progress.ready and not (job.held or job.blockers or job.progress.corrections)
        ]
