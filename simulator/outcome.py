"""What became of a job in a simulation."""

from collections.abc import Mapping
from typing import NamedTuple

from nestor.resources.allocation import CORE
from nestor.simulator.trace import TraceJob

SHORT_JOB_SECONDS = 10  # bounded slowdown counts shorter jobs as this long


class Outcome(NamedTuple):
    job: TraceJob
    ready_at: float  # its submission, unless something other than resources held it back
    started_at: float  # for the last time, if it was preempted
    ended_at: float
    held: Mapping[str, float]  # by pool
    nodes: tuple[str, ...]

    @property
    def cores(self) -> int:
        return int(self.held.get(CORE, 0))

    @property
    def wait(self) -> float:
        return self.started_at - self.ready_at

    @property
    def response(self) -> float:
        return self.ended_at - self.ready_at

    @property
    def blocked(self) -> float:
        """The seconds for which it held its resources but waited for I/O."""
        return max(0.0, self.ended_at - (self.started_at + self.job.run_seconds))

    @property
    def bounded_slowdown(self) -> float:
        return max(1.0, self.response / max(self.job.run_seconds, SHORT_JOB_SECONDS))
