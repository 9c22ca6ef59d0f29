"""Choosing the jobs that a request names, by id or by filter, and acting on each of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from nestor.broker.core.model import waits
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.requests.context import Context
from nestor.protocol.errors import StorageError
from nestor.protocol.ids import JobId
from nestor.protocol.idset import IdSet
from nestor.protocol.states import RUNNING
from nestor.storage.jobs.job_control import Selection
from nestor.storage.jobs.work import FindJobs

JOBS_A_COMMIT = 2000  # so that acting on very many takes little memory, and keeps nobody waiting

Action = Callable[
    [Job, IdSet | None], bool
]  # on these positions, or on all; True if it changed any


class Chosen(NamedTuple):
    """The jobs that a request names. Their states are looked at only as each is acted on."""

    context: Context
    targets: Sequence[tuple[str, JobId] | int]  # as the user wrote each, or a bare id
    state: str | None
    named: set[int] | None  # the jobs whose names match

    def match(self) -> Iterator[tuple[str, Job, IdSet | None]]:
        """The active jobs that are meant, each with the positions meant of it, or None for all."""
        for each in self.targets:
            text, target = (str(each), JobId(each)) if isinstance(each, int) else each
            job = self.context.state.jobs.get(target.job)
            if job is None or job.has_ended or not (self.named is None or job.id in self.named):
                continue
            indexes, positions = job.template.indexes, None
            if indexes and target.selection:
                positions = indexes.positions(target.selection)
            if self.state is not None:
                matching = self._in_state(job)
                positions = matching if positions is None else matching & positions
            if positions is None or positions:
                yield text, job, positions

    def apply(self, act: Action, *, from_the_back: bool = False) -> Steps[list[str]]:
        """Act on the jobs, a commit's worth at a time, and return the ids of those it changed.

        The scheduler runs between the commits. What is to keep jobs from running must therefore go
        `from_the_back` of the queue, or the later jobs would start in the place of the first.
        """
        starts = range(0, len(self.targets), JOBS_A_COMMIT)
        changed: dict[int, list[str]] = {}
        for start in reversed(starts) if from_the_back else starts:
            if changed:
                with suppress(StorageError):  # it is tried again, and reported below
                    yield from waits.commit(self.context.state)
            some = self._replace(targets=self.targets[start : start + JOBS_A_COMMIT])
            matches = list(some.match())
            changed[start] = [
                text for text, job, which in matches if not job.has_ended and act(job, which)
            ]
        yield from waits.commit(self.context.state)
        return [text for start in starts for text in changed[start]]

    def _in_state(self, job: Job) -> IdSet:
        if not job.has_progress:
            return IdSet.below(0 if self.state == RUNNING else job.template.size)
        attempts = self.context.state.attempts_of(job)
        running = IdSet.of(attempt.position for attempt in attempts if not attempt.stands_by)
        for loans in self.context.instance.lender.loans_of(job):  # any that is lent may be running
            running.update(loans.lent.get(job.id, IdSet()) & job.progress.unfinished)
        return running if self.state == RUNNING else job.progress.unfinished - running


def choose(context: Context, selection: Selection, *, whole: bool = False) -> Steps[Chosen]:
    """With `whole`, the id of an element is refused."""
    targets, named = yield from waits.read(context.state, FindJobs(selection, whole))
    if selection.jobs is not None:
        return Chosen(context, targets, selection.state, named)
    unlisted = context.instance.lender.children()
    every = [job for job in context.state.jobs if job not in unlisted]
    return Chosen(context, every, selection.state, named)
