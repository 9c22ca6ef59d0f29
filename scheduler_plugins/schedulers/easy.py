"""EASY backfilling, and two variants that let the head wait a little longer."""

from nestor.scheduler_plugins import Running, Scheduler, View, Waiting
from nestor.scheduler_plugins.predictors import Knn


class Easy(Scheduler):
    """In order, but a job may pass the head if that does not delay it."""

    backfills = True

    def schedule(self, view: View) -> None:
        head = view.start_in_order(view.queue())
        if head is not None and view.free_cores:
            self.backfill(head, view)

    def backfill(self, head: Waiting, view: View) -> None:
        reserved = False
        for job in view.candidates(by_demand=True):
            if job is head:
                continue
            if not reserved:  # only now, because most passes find no candidate
                view.reserve(head, slack=self.slack(head, view))
                reserved = True
            view.try_start(job)

    def slack(self, head: Waiting, view: View) -> float:
        """Seconds to add to the shadow time."""
        return 0

    def next_job(self, view: View) -> Waiting | None:
        return next(view.queue(), None)


class Fattened(Easy):
    """EASY, with the mean wait of finished jobs added to the shadow time.

    Gómez-Martín et al., 2016.
    """

    def __init__(self) -> None:
        self.total_wait = 0.0
        self.jobs = 0

    def finished(self, run: Running, now: float) -> None:
        self.total_wait += run.started_at - run.job.submitted_at
        self.jobs += 1

    def slack(self, head: Waiting, view: View) -> float:
        return self.total_wait / self.jobs if self.jobs else 0


class Deviation(Easy):
    """EASY, with the head's time limit minus its predicted run time added to the shadow time.

    Le Hai et al., 2023. The prediction is its own kNN, whichever predictor makes the shadow time.
    The slack is granted anew at every pass, so the head can wait far longer than under EASY.
    """

    def __init__(self) -> None:
        self.knn = Knn()

    def finished(self, run: Running, now: float) -> None:
        self.knn.learn(run.job, now - run.started_at)

    def slack(self, head: Waiting, view: View) -> float:
        limit, predicted = head.demand.time_limit, self.knn.predict(head)
        return 0 if limit is None or predicted is None else max(0, limit - predicted)
