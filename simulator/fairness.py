"""The share of jobs that later arrivals delayed past their fair start time.

A job's fair start time is when it would have started if, from its arrival on, nobody else had come
and the queue had been served in order with true run times. Pools count as totals over the machine,
so this is a yardstick that is the same for every scheduler, and no policy.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from math import inf
from random import Random

from nestor.simulator.outcome import Outcome

# Each fair start costs a step for every job ahead. Past so many steps, a sample stands for all.
MOST_STEPS = 3_000_000
LEAST_SAMPLE = 400
_ROUNDING_SECONDS = 1e-6


def unfair_share(outcomes: Sequence[Outcome], totals: Mapping[str, float]) -> float:
    arrivals = sorted(outcomes, key=lambda outcome: outcome.ready_at)
    overtaken = _overtaken(arrivals)
    if not overtaken:
        return 0.0
    steps = sum(len(ahead) for _, ahead in _with_those_ahead(arrivals, overtaken))
    size = max(LEAST_SAMPLE, len(overtaken) * MOST_STEPS // max(steps, 1))
    sample = overtaken if size >= len(overtaken) else Random(0).sample(overtaken, size)
    late = sum(_is_late(job, ahead, totals) for job, ahead in _with_those_ahead(arrivals, sample))
    return late / len(sample) * len(overtaken) / len(arrivals)


def _overtaken(arrivals: Sequence[Outcome]) -> list[int]:
    """The positions of the jobs that started after some later arrival."""
    positions, soonest = [], inf
    for position in reversed(range(len(arrivals))):
        if (start := arrivals[position].started_at) > soonest:
            positions.append(position)
        else:
            soonest = start
    return positions


def _with_those_ahead(
    arrivals: Sequence[Outcome], positions: list[int]
) -> Iterator[tuple[Outcome, Collection[Outcome]]]:
    """These jobs, each with the earlier ones that had not ended when it came."""
    wanted = set(positions)
    present: dict[int, Outcome] = {}
    ends: list[tuple[float, int]] = []
    for position, job in enumerate(arrivals):
        while ends and ends[0][0] <= job.ready_at:
            del present[heappop(ends)[1]]
        if position in wanted:
            yield job, present.values()
        present[position] = job
        heappush(ends, (job.ended_at, position))


def _is_late(job: Outcome, ahead: Iterable[Outcome], totals: Mapping[str, float]) -> bool:
    now, free = job.ready_at, dict(totals)
    waiting = []
    ends: list[tuple[float, int, Mapping[str, float]]] = []
    for other in ahead:
        if other.started_at < now:
            ends.append((other.ended_at, len(ends), other.held))
            for pool, amount in other.held.items():
                free[pool] -= amount
        else:
            waiting.append(other)
    heapify(ends)
    for serial, other in enumerate([*waiting, job], start=len(ends)):
        for pool, amount in other.held.items():
            while free[pool] < amount and ends:
                now, _, held = heappop(ends)
                for freed, more in held.items():
                    free[freed] += more
            free[pool] -= amount
        if now >= job.started_at - _ROUNDING_SECONDS:
            return False
        heappush(ends, (now + (other.ended_at - other.started_at), serial, other.held))
    return True
