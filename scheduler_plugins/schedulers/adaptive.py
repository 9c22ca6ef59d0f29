"""Nestor's own policy: small jobs first, for as long as the others can afford it.

What they can afford is a share of the longest wait so far, so no constant here is a time, and the
policy is the same for jobs of seconds and of days. Until someone has waited, it is EASY.
"""

from itertools import islice
from math import inf

from nestor.scheduler_plugins import Demand, Running, Scheduler, View, Waiting
from nestor.scheduler_plugins.predictors import Knn


class Adaptive(Scheduler):
    """Least predicted work first, until a job has waited too long; learns how long that is.

    The options are shares of the longest wait. A job that has waited `patience` is overdue and goes
    first, in order of arrival. One that is predicted to take less than `brief` may pass even those,
    until one of them has waited `strict`.
    """

    backfills = True

    def __init__(self, patience: float = 1 / 3, strict: float = 2 / 3, brief: float = 0.01) -> None:
        # At 1, the wait that is allowed would grow as fast as the wait itself.
        if not all(0 <= share < 1 for share in (patience, strict, brief)):
            raise ValueError("patience, strict and brief must be at least 0 and less than 1")
        self.patience, self.strict, self.brief = patience, strict, brief
        self.longest_wait = 0.0
        self.history = _History()

    def schedule(self, view: View) -> None:
        oldest = next(view.queue(), None)
        if oldest is None:
            return
        waited = view.now - oldest.submitted_at
        self.longest_wait = max(self.longest_wait, waited)
        if not _has_candidates(view):  # most passes, and it spares sorting the queue
            return
        overdue_if_before = view.now - self.patience * self.longest_wait

        def work(job: Waiting) -> float:
            return self.history.seconds(job) * max(view.size(job), 1)

        def turn(job: Waiting) -> float:
            return -inf if job.submitted_at <= overdue_if_before else work(job)

        if waited < self.strict * self.longest_wait:
            for job in view.queue(key=work, by_demand=True):
                if job.demand.priority == oldest.demand.priority and self.is_brief(job):
                    view.try_start(job)
        head = view.start_in_order(view.queue(key=turn, by_demand=True))
        if head is not None and _has_candidates(view):
            view.reserve(head)
            for job in view.queue(key=work, by_demand=True):
                view.try_start(job)

    def is_brief(self, job: Waiting) -> bool:
        # A request to grow passes the head only by consent.
        return job.grows is None and self.history.seconds(job) < self.brief * self.longest_wait

    def next_job(self, view: View) -> Waiting | None:
        kinds = list(islice(view.queue(by_demand=True), 2))
        return kinds[0] if len(kinds) == 1 else None

    def finished(self, run: Running, now: float) -> None:
        self.history.learn(run.job, now - run.started_at)


class _History:
    """Run times by kNN: over the user's runs of the program, else over all the user's runs."""

    def __init__(self) -> None:
        self._by_program, self._by_user = Knn(), Knn()
        self._answers: dict[str, dict[Demand, float]] = {}  # by user, until their next run ends

    def learn(self, job: Waiting, seconds: float) -> None:
        self._by_program.learn(job, seconds)
        self._by_user.learn(_of_any_program(job), seconds)
        self._answers.pop(job.demand.user, None)

    def seconds(self, job: Waiting) -> float:
        answers = self._answers.setdefault(job.demand.user, {})
        if (answer := answers.get(job.demand)) is None:
            seconds = self._by_program.predict(job)
            if seconds is None:
                seconds = self._by_user.predict(_of_any_program(job))
            limit = job.demand.time_limit or inf
            answer = answers[job.demand] = limit if seconds is None else min(seconds, limit)
        return answer


def _has_candidates(view: View) -> bool:
    return next(view.candidates(), None) is not None


def _of_any_program(job: Waiting) -> Waiting:
    return Waiting(job.id, job.demand._replace(program=""), job.submitted_at)
