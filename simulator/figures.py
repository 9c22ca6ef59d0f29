"""The metrics as people read them: the rows of the table, on a terminal and on the page."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nestor.protocol.formats.quantities import format_duration
from nestor.resources.allocation import CORE
from nestor.simulator.simulation import Result

_count, _number, _percent = "{:,.0f}".format, "{:,.2f}".format, "{:.1%}".format


class Figure(NamedTuple):
    name: str
    values: list[float | None]  # one for each result
    format: Callable[[float], str]
    best: Callable[[list[float]], float] = min

    def cells(self) -> list[str]:
        return ["-" if value is None else self.format(value) for value in self.values]

    def winners(self) -> list[int]:
        """The results that read best, unless all read alike."""
        cells = self.cells()
        if len(set(cells)) == 1:
            return []
        best = self.format(self.best([value for value in self.values if value is not None]))
        return [number for number, cell in enumerate(cells) if cell == best]


def figures(results: Sequence[Result]) -> Iterator[Figure]:
    """Those that say something about these results."""

    def of(metric: str) -> list[float | None]:
        return [getattr(result.metrics, metric) for result in results]

    yield Figure("Jobs", of("jobs"), _count)
    yield Figure("Mean wait", of("mean_wait"), format_duration)
    yield Figure("Median wait", of("median_wait"), format_duration)
    yield Figure("95th percentile wait", of("p95_wait"), format_duration)
    yield Figure("Longest wait", of("max_wait"), format_duration)
    yield Figure("Mean response", of("mean_response"), format_duration)
    yield Figure("Weighted flow time", of("weighted_flow_time"), format_duration)
    yield Figure("Mean slowdown", of("mean_slowdown"), _number)
    yield Figure("Mean bounded slowdown", of("mean_bounded_slowdown"), _number)
    yield Figure("Makespan", of("makespan"), format_duration)
    for pool in pools_in_use(results):
        shares: list[float | None] = [each.metrics.utilization_by_pool[pool] for each in results]
        yield Figure(f"Utilization, {pool}", shares, _percent, max)
    yield Figure("Variation of the wait", of("wait_variation"), _number)
    yield Figure("Delayed unfairly", of("unfair_share"), _percent)
    if any(job.demand.deadline is not None for job in results[0].trace.jobs):
        yield Figure("Deadline misses", of("deadline_misses"), _count)
        yield Figure("Weighted tardiness", of("weighted_tardiness"), format_duration)
    if not all(result.io_aware for result in results):
        yield Figure("Blocked on I/O", of("blocked_share"), _percent)
    if any(hops is not None for hops in of("mean_hops")):
        yield Figure("Mean pairwise hops", of("mean_hops"), _number)
    if any(result.preemptions for result in results):
        yield Figure("Preemptions", [result.preemptions for result in results], _count)


def pools_in_use(results: Sequence[Result]) -> list[str]:
    shares = results[0].metrics.utilization_by_pool
    return [pool for pool, share in shares.items() if share or pool == CORE]
