"""The built-in predictors: how long a job will run."""

from collections import deque
from heapq import nsmallest
from math import dist, exp, log1p

from nestor.scheduler_plugins import Predictor, Waiting

_Point = tuple[float, float]


class Limit(Predictor):
    """Trust the time limit."""

    def predict(self, job: Waiting) -> float | None:
        return job.demand.time_limit


class Recent(Predictor):
    """The mean of the user's last two runs."""

    def __init__(self) -> None:
        self.runs: dict[str, deque[float]] = {}

    def learn(self, job: Waiting, seconds: float) -> None:
        self.runs.setdefault(job.demand.user, deque(maxlen=2)).append(seconds)

    def predict(self, job: Waiting) -> float | None:
        runs = self.runs.get(job.demand.user)
        return sum(runs) / len(runs) if runs else None


class Knn(Predictor):
    """The weighted mean of the most similar recent runs of the same user and program.

    Distance is measured between the logarithms of size and time limit. Of equally near runs, the
    latest count.
    """

    def __init__(self, neighbours: int = 5, history: int = 1000) -> None:
        if neighbours < 1 or history < 1:
            raise ValueError("neighbours and history must be at least 1")
        self.neighbours = neighbours
        self.history = history
        # Grouped by point, because an ensemble's thousand runs are mostly the same one.
        self.runs: dict[tuple[str, str], dict[_Point, deque[float]]] = {}
        self.learned: deque[tuple[tuple[str, str], _Point]] = deque()

    def learn(self, job: Waiting, seconds: float) -> None:
        kind, point = (job.demand.user, job.demand.program), _point(job)
        self.runs.setdefault(kind, {}).setdefault(point, deque()).appendleft(seconds)
        self.learned.append((kind, point))
        if len(self.learned) > self.history:
            self._forget(*self.learned.popleft())

    def predict(self, job: Waiting) -> float | None:
        runs = self.runs.get((job.demand.user, job.demand.program))
        if not runs:
            return None
        here = _point(job)
        nearest = [
            (exp(-distance), runs[point][age])
            for distance, point in nsmallest(self.neighbours, ((dist(here, p), p) for p in runs))
            for age in range(min(self.neighbours, len(runs[point])))
        ][: self.neighbours]
        return sum(weight * seconds for weight, seconds in nearest) / sum(w for w, _ in nearest)

    def _forget(self, kind: tuple[str, str], point: _Point) -> None:
        runs = self.runs[kind]
        runs[point].pop()
        if not runs[point]:
            del runs[point]
        if not runs:
            del self.runs[kind]


def _point(job: Waiting) -> _Point:
    shape = job.demand.shape
    return log1p(shape.tasks * shape.cores_per_task), log1p(job.demand.time_limit or 0)
