"""BBSched (Fan et al., 2019), over all the pools that the waiting jobs ask for."""

from operator import mul
from random import Random

from nestor.resources.bitsets import members
from nestor.scheduler_plugins import View, Waiting
from nestor.scheduler_plugins.schedulers.easy import Easy
from nestor.scheduler_plugins.schedulers.pareto import pareto_set


class BBSched(Easy):
    """Start the jobs in a window that together use all resources best; then backfill.

    `weights`, as in `core*2+io*0.5`, picks from the Pareto set; other pools weigh 1. A job that
    has been passed over `max_passes` times is forced to go next.
    """

    def __init__(
        self,
        window: int = 20,
        max_passes: int = 50,
        generations: int = 500,
        weights: str = "",
        seed: int = 0,
    ) -> None:
        if window < 1 or max_passes < 0 or generations < 0:
            raise ValueError("window must be at least 1, and max_passes and generations at least 0")
        self.window = window
        self.max_passes = max_passes
        self.generations = generations
        terms = (term.partition("*") for term in weights.split("+") if term)
        self.weights = {pool: float(weight or 1) for pool, _, weight in terms}
        self.random = Random(seed)
        self.passes: dict[Waiting, int] = {}

    def schedule(self, view: View) -> None:
        while view.free_cores and self.start_from_window(view):
            pass
        super().schedule(view)

    def start_from_window(self, view: View) -> bool:
        """Start the best selection, and say whether the window should be looked at again."""
        jobs = view.first(self.window)
        window = [job for job in jobs if job.demand.priority == jobs[0].demand.priority]
        if len({job.demand.shape for job in window}) <= 1:
            return bool(window) and view.start_in_order(window) is None
        self.passes = {job: self.passes.get(job, 0) for job in window}
        for job, passes in self.passes.items():
            if passes >= self.max_passes:
                if view.try_start(job):
                    self.passes[job] = 0
                    return True
                view.reserve(job)
                return False
        chosen = self.select([job for job in window if job.grows is None and view.fits(job)], view)
        started = {job for job in chosen if view.try_start(job)}
        last = max((window.index(job) for job in started), default=0)
        for job in set(window[:last]) - started:
            self.passes[job] += 1
        return bool(started)

    def select(self, jobs: list[Waiting], view: View) -> list[Waiting]:
        if len(jobs) <= 1:
            return jobs
        asks = [view.asks(job) for job in jobs]
        totals, free = view.totals(), view.free()
        pools = [pool for pool in totals if totals[pool] and any(pool in ask for ask in asks)]
        front = pareto_set(
            [tuple(ask.get(pool, 0) for pool in pools) for ask in asks],
            tuple(free[pool] for pool in pools),
            self.generations,
            self.random,
        )
        worth = [self.weights.get(pool, 1) / totals[pool] for pool in pools]
        best = max(front, key=lambda selection: sum(map(mul, worth, front[selection])))
        return [jobs[number] for number in members(best)]
