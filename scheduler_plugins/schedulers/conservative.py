"""Conservative backfilling."""

from nestor.scheduler_plugins import Scheduler, View, Waiting


class Conservative(Scheduler):
    """Every waiting job, up to `depth`, holds a reservation that none may delay."""

    backfills = True

    def __init__(self, depth: int = 64) -> None:
        if depth < 1:
            raise ValueError("depth must be at least 1")
        self.depth = depth

    def schedule(self, view: View) -> None:
        view.start_in_order(view.queue())
        if next(view.candidates(), None) is None:
            return
        for job in view.first(self.depth):
            if not view.free_cores:
                return
            if not view.try_start(job):
                view.reserve(job)
        for job in view.candidates():
            view.try_start(job)

    def next_job(self, view: View) -> Waiting | None:
        return next(view.queue(), None)
