"""Schedulers that sort the queue and let nothing pass its head."""

from collections.abc import Iterator
from math import inf

from nestor.scheduler_plugins import Scheduler, View, Waiting


class Fcfs(Scheduler):
    """In order of arrival; nothing passes the head."""

    _deciding_methods = ("schedule", "order")

    def order(self, view: View) -> Iterator[Waiting]:
        return view.queue()

    def schedule(self, view: View) -> None:
        view.start_in_order(self.order(view))

    def next_job(self, view: View) -> Waiting | None:
        return next(self.order(view), None)


class Sjf(Fcfs):
    """Shortest estimate first."""

    def order(self, view: View) -> Iterator[Waiting]:
        return view.queue(key=view.estimate, by_demand=True)

    next_job = Fcfs.next_job


class Edf(Fcfs):
    """Earliest deadline first; jobs without one go last."""

    def order(self, view: View) -> Iterator[Waiting]:
        return view.queue(
            key=lambda job: inf if job.demand.deadline is None else job.demand.deadline,
            by_demand=True,
        )

    next_job = Fcfs.next_job
