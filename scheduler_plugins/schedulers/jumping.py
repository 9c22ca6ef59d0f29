"""Schedulers that need no run times: they limit how often the head is passed, not for how long."""

from collections.abc import Iterator

from nestor.scheduler_plugins import Demand, Scheduler, View, Waiting


class Fpfs(Scheduler):
    """The first job that fits may pass the head, at most `max_jumps` times a head."""

    backfills = True

    def __init__(self, max_jumps: int = 10) -> None:
        if max_jumps < 0:
            raise ValueError("max_jumps must not be negative")
        self.max_jumps = max_jumps
        self.head: tuple[int, Demand, int] | None = None  # which job and element it is
        self.jumps = 0

    def schedule(self, view: View) -> None:
        head = view.start_in_order(view.queue())
        if head is None:
            return
        if self.head != (element := (head.id, head.demand, head.count)):
            self.head, self.jumps = element, 0
        for job in self.jumpers(view):
            if self.jumps >= self.max_jumps:
                return
            # A request to grow passes the head only by consent.
            if job.grows is None and view.try_start(job):
                self.jumps += 1

    def jumpers(self, view: View) -> Iterator[Waiting]:
        return view.candidates()

    def next_job(self, view: View) -> Waiting | None:
        return next(view.queue(), None)


class Greedy(Fpfs):
    """As fpfs, but the largest job that fits among the first `depth` passes, by priority."""

    def __init__(self, max_jumps: int = 10, depth: int = 100) -> None:
        super().__init__(max_jumps)
        if depth < 1:
            raise ValueError("depth must be at least 1")
        self.depth = depth

    def jumpers(self, view: View) -> Iterator[Waiting]:
        while view.free_cores:
            jobs = dict.fromkeys(view.first(self.depth))
            fitting = [job for job in jobs if job.grows is None and view.fits(job)]
            if not fitting:
                return
            yield max(fitting, key=lambda job: (job.demand.priority, view.size(job)))
