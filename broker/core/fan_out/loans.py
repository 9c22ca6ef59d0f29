"""The parent's record of a fan-out: its arrays, its children, and what each has on loan."""

from dataclasses import dataclass, field

from nestor.broker.core.model.job import Job
from nestor.protocol.idset import IdSet
from nestor.protocol.loans import Chunk, LoanNews, Revoked
from nestor.protocol.spec import JobSpec


@dataclass(eq=False)
class Loans:
    """What one child has on loan."""

    child: Job
    lent: dict[int, IdSet] = field(default_factory=dict)  # by array
    running: dict[tuple[int, int], int] = field(default_factory=dict)  # by array and chunk
    revoked: list[Revoked] = field(default_factory=list)  # that it has yet to hear of
    wants_more: bool = False  # it last asked in vain
    needs_inventory: bool = False  # it served an earlier leader, and has not said what it holds
    # What it was last told, for a request that is repeated after a break in contact.
    last_exchange: tuple[int, Chunk | None] = (0, None)
    last_news: tuple[bytes, LoanNews] | None = None


@dataclass(eq=False)
class FanOut:
    """The arrays of this instance that stem from one submitted array, and their children."""

    origin: int
    spec: JobSpec
    arrays: dict[int, Job] = field(default_factory=dict)
    loans: dict[int, Loans] = field(default_factory=dict)  # by the child's job
    cancelled_seen: int = 0
    fruitless: int = 0  # children that have ended since any reported a result
    has_returns: bool = False  # a child has found that it borrowed too much

    @property
    def needs_inventory(self) -> bool:
        return any(loans.needs_inventory for loans in self.loans.values())

    def lendable(self) -> list[Job]:
        if self.needs_inventory:
            return []
        return [
            job
            for job in self.arrays.values()
            if job.progress.ready and not (job.is_held or job.blockers or job.progress.corrections)
        ]
