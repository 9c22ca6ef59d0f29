"""What one attempt holds, in versions: the grant of a child, or of a job that changes its size."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nestor.broker.core.model.attempt import Attempt
from nestor.protocol.holdings import Elasticity
from nestor.resources.allocation import CORE, Allocation
from nestor.scheduler_plugins.engine.dispatcher import Running

REMEMBERED_TOKENS = 32


class GrantRecord(NamedTuple):
    """What of a grant is on disk. It is stored by position."""

    attempt: int
    version: int
    leaders: int
    applied: tuple[bytes, ...]
    last_loss: int
    allocation: Any  # packed, with the dismissed nodes
    leaving: Any
    dismissed: tuple[str, ...]
    started_at: float
    time_limit: float | None
    is_one_process: bool


@dataclass(slots=True, eq=False)
class Grant:
    attempt: Attempt
    run: Running  # which is the attempt's only while `is_held`
    version: int = 1
    synced_version: int = 1
    leaders: int = 0  # counts a child's leaders; only the latest is heard
    applied: tuple[bytes, ...] = ()  # the tokens of the latest changes
    leaving: Allocation = field(default_factory=Allocation)  # until the job acknowledges
    returned: Allocation = field(default_factory=Allocation)  # until that is synced
    dismissed: set[str] = field(default_factory=set)  # nodes given back, whose parts are ending
    unlaunched: dict[str, int] = field(default_factory=dict)  # the version that each node awaits
    last_loss: int = 0  # the version that told of a lost node
    last_denial: str | None = None  # of a request that an elastic child will repeat by itself
    reclaimed_to: int | None = None  # the size that an elastic child has been told to shrink to
    is_out_of_time: bool = False  # a child has said that its work does not fit before its end

    @property
    def is_held(self) -> bool:
        return self.attempt.run is not None

    @property
    def is_ending(self) -> bool:
        return not self.is_held or self.attempt.is_being_killed

    @property
    def kept(self) -> Allocation:
        """What the job is charged for, less what it has given back."""
        rest = self.run.allocation - self.returned
        return rest - rest.on(self.dismissed)

    @property
    def has_freed_all(self) -> bool:
        """Whether all that the job has given back can be used by others."""
        return not (self.is_held and (self.returned or self.dismissed))

    def is_settled(self, after: int = 0) -> bool:
        """Whether there is a version beyond `after` to tell the job, or never will be."""
        return not self.is_held or after < self.version == self.synced_version

    def note_token(self, token: bytes) -> None:
        self.applied = (*self.applied, token)[-REMEMBERED_TOKENS:]

    def elasticity(self, extra: Allocation | None = None) -> Elasticity | None:
        """The size of an elastic child, as it is or as it would be with `extra`."""
        child, shape = self.attempt.job.template.spec.child, self.attempt.demand.shape
        if not (child and child.maximum and self.is_held):
            return None
        held = self.kept + extra if extra else self.kept
        # Bandwidth and the pools that nodes share are for the job as a whole, and stay as they are.
        on_node = {account.pool for account in held.on(self.attempt.nodes[:1]).charges}
        unit = shape._replace(
            tasks=shape.tasks // (shape.nodes or shape.tasks),
            nodes=shape.nodes and 1,
            io=(),
            pools=tuple(pool for pool in shape.pools if pool[0] in on_node),
        )
        cores = int(held.totals().get(CORE, 0))
        units = len(held.nodes) if unit.exclusive else cores // (unit.tasks * unit.cores_per_task)
        return Elasticity(unit, units, shape.nodes or shape.tasks, child.maximum, self.reclaimed_to)

    def record(self) -> GrantRecord:
        return GrantRecord(
            attempt=self.attempt.id,
            version=self.version,
            leaders=self.leaders,
            applied=self.applied,
            last_loss=self.last_loss,
            allocation=(self.run.allocation - self.returned).pack(),
            leaving=self.leaving.pack(),
            dismissed=tuple(sorted(self.dismissed)),
            started_at=self.run.started_at,
            time_limit=self.run.time_limit,
            is_one_process=self.attempt.is_one_process,
        )
