"""The figures by which schedules are compared. docs/simulator.md defines each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb, inf, sqrt
from statistics import fmean, median

from nestor.resources.allocation import CORE, IO
from nestor.resources.graph import SWITCH, ResourceGraph
from nestor.simulator.fairness import unfair_share
from nestor.simulator.outcome import Outcome


@dataclass(frozen=True)
class Metrics:
    """Times are in seconds, and shares are between 0 and 1. A job's weight is its cores."""

    jobs: int
    mean_wait: float
    median_wait: float
    p95_wait: float
    max_wait: float
    mean_response: float
    max_response: float
    mean_slowdown: float | None  # of the jobs that take any time
    mean_bounded_slowdown: float
    makespan: float
    utilization: float  # of the cores
    utilization_by_pool: dict[str, float]
    deadline_misses: int
    weighted_completion_time: float
    weighted_flow_time: float
    weighted_tardiness: float
    wait_deviation: float
    wait_variation: float
    unfair_share: float
    blocked_share: float
    efficiency: float
    mean_hops: float | None  # of the jobs on several nodes, if the machine has switches


def measure(outcomes: Sequence[Outcome], machine: ResourceGraph) -> Metrics:
    totals = machine.totals()
    origin = min(each.job.submitted_at for each in outcomes)
    makespan = max(each.ended_at for each in outcomes) - origin
    waits = sorted(each.wait for each in outcomes)
    mean_wait = fmean(waits)
    deviation = sqrt(fmean([(wait - mean_wait) ** 2 for wait in waits]))
    responses = [each.response for each in outcomes]
    runs = [each.job.run_seconds for each in outcomes]
    weights = [each.cores or 1 for each in outcomes]
    tardiness = [_tardiness(each) for each in outcomes]
    used = _pool_seconds(outcomes)
    utilization = {p: _share(used[p], total * makespan) for p, total in totals.items() if total}
    blocked = _share(sum(each.blocked * each.cores for each in outcomes), used[CORE])
    return Metrics(
        jobs=len(outcomes),
        mean_wait=mean_wait,
        median_wait=median(waits),
        p95_wait=waits[len(waits) * 95 // 100],
        max_wait=waits[-1],
        mean_response=fmean(responses),
        max_response=max(responses),
        mean_slowdown=_mean(a / b for a, b in zip(responses, runs, strict=True) if b),
        mean_bounded_slowdown=fmean([each.bounded_slowdown for each in outcomes]),
        makespan=makespan,
        utilization=utilization[CORE],
        utilization_by_pool=utilization,
        deadline_misses=sum(map(bool, tardiness)),
        weighted_completion_time=fmean([each.ended_at - origin for each in outcomes], weights),
        weighted_flow_time=fmean(responses, weights),
        weighted_tardiness=fmean(tardiness, weights),
        wait_deviation=deviation,
        wait_variation=_share(deviation, mean_wait),
        unfair_share=unfair_share(outcomes, {IO: inf} | totals),
        blocked_share=blocked,
        efficiency=1 - blocked,
        mean_hops=_mean_hops(outcomes, machine),
    )


def _tardiness(outcome: Outcome) -> float:
    deadline = outcome.job.demand.deadline
    return 0 if deadline is None else max(0, outcome.ended_at - deadline)


def _pool_seconds(outcomes: Sequence[Outcome]) -> defaultdict[str, float]:
    used: defaultdict[str, float] = defaultdict(float)
    for each in outcomes:
        for pool, amount in each.held.items():
            # A blocked job holds its cores for longer, but writes no more.
            seconds = each.job.run_seconds if pool == IO else each.ended_at - each.started_at
            used[pool] += amount * seconds
    return used


def _mean_hops(outcomes: Sequence[Outcome], machine: ResourceGraph) -> float | None:
    """Links between switches from one node of a job to another: 0 under one leaf switch."""

    @cache
    def switches_above(name: str) -> tuple[str, ...]:
        targets = (edge.target for edge in machine.edges_from.get(name, ()))
        switch = next((each for each in targets if machine.vertices[each].type == SWITCH), None)
        return () if switch is None else (switch, *switches_above(switch))

    def pairwise(nodes: tuple[str, ...]) -> float:
        # A switch's uplink is crossed by each pair with one node below it and one elsewhere.
        below = Counter(switch for node in nodes for switch in switches_above(node))
        return sum(count * (len(nodes) - count) for count in below.values()) / comb(len(nodes), 2)

    if not any(vertex.type == SWITCH for vertex in machine.vertices.values()):
        return None
    return _mean(pairwise(each.nodes) for each in outcomes if len(each.nodes) > 1)


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
