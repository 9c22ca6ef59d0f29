"""What jobs asked for, against what they used. Jobs that are alike share an entry."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from nestor.protocol.shape import Shape
from nestor.protocol.text import shortened
from nestor.report.distribution import Distribution, Spread
from nestor.report.names import stem
from nestor.report.records import Attempt, Job
from nestor.resources.allocation import CORE, MEMORY

MOST_ENTRIES = 40
_KEPT_ENTRIES = 2000


@dataclass(frozen=True)
class Request:
    name: str  # with # for the numbers, if those differ
    runs: int
    time_limit: float | None
    run_seconds: Spread
    memory_bytes: int | None  # asked for, for each task
    max_rss_bytes: int | None  # of any one task; None if too small to be measured
    core_seconds: float  # held
    cpu_seconds: float


class _Kind(NamedTuple):
    stem: str
    time_limit: float | None
    memory_bytes: int | None


@dataclass
class _Use:
    name: str
    seconds: Distribution = field(default_factory=Distribution)
    max_rss_bytes: int = 0
    core_seconds: float = 0.0
    cpu_seconds: float = 0.0


class Requests:
    def __init__(self) -> None:
        self._uses: dict[_Kind, _Use] = {}
        self._use_of = lru_cache(1)(self._find_use)  # an array's attempts come in a row

    def add(self, attempt: Attempt, seconds: float) -> None:
        use = self._use_of(attempt.job, attempt.job.spec.variant_number(attempt.run.position))
        use.seconds.add(seconds)
        use.max_rss_bytes = max(use.max_rss_bytes, attempt.run.max_rss_bytes or 0)
        use.core_seconds += seconds * attempt.held.get(CORE, 0)
        use.cpu_seconds += attempt.run.cpu_seconds or 0

    def _find_use(self, job: Job, variant: int) -> _Use:
        shape, time_limit, _ = job.spec.all_variants[variant]
        name = shortened(job.row.name)
        kind = _Kind(stem(name), time_limit, _memory_per_task(shape))
        if kind not in self._uses and len(self._uses) >= _KEPT_ENTRIES:
            self._forget_smallest()
        use = self._uses.get(kind) or self._uses.setdefault(kind, _Use(name))
        use.name = name if use.name == name else kind.stem
        return use

    def _forget_smallest(self) -> None:
        self._uses = dict(self._by_size()[: _KEPT_ENTRIES // 2])

    def _by_size(self) -> list[tuple[_Kind, _Use]]:
        return sorted(self._uses.items(), key=lambda pair: -pair[1].core_seconds)

    def largest(self) -> list[Request]:
        return [
            Request(
                use.name,
                use.seconds.count,
                kind.time_limit,
                spread,
                kind.memory_bytes,
                use.max_rss_bytes or None,
                use.core_seconds,
                use.cpu_seconds,
            )
            for kind, use in self._by_size()[:MOST_ENTRIES]
            if (spread := use.seconds.spread())
        ]


def _memory_per_task(shape: Shape) -> int | None:
    """Memory for a node counts as split among the tasks that it may have."""
    sharing = -(-shape.tasks // shape.nodes) if shape.nodes else shape.tasks_per_node or shape.tasks
    own = shape.memory_per_task + dict(shape.pools).get(MEMORY, 0)
    return own + shape.memory_per_node // max(sharing, 1) or None
