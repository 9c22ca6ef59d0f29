"""Keeping the scheduler's queue in step with what each job has ready."""

from nestor.broker.core.jobs import standby, subsets
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet


def refresh(state: State, job: Job) -> None:
    """Offer the scheduler as many of a job's elements as may start now."""
    count, last_rank = startable(job), state.standby.last_rank
    if job.template.spec.variants:
        ready = job.progress.ready
        if count and last_rank:
            standby.take_back(state)
        subsets.offer(state, job, ready if count == len(ready) else ready.first(count))
    elif count != job.count:
        if not job.count and last_rank and rank(job) < last_rank:
            standby.take_back(state)
        state.dispatcher.offer(job, count)


def startable(job: Job) -> int:
    spec = job.template.spec
    if job.is_held or job.blockers or spec.fan_out:  # a fan-out's elements start in children
        return 0
    if not job.has_progress:
        size = job.template.size
        return size if spec.max_running is None else min(size, spec.max_running)
    if job.progress.corrections:
        return 0
    if spec.max_running is None:
        return len(job.progress.ready)
    return min(len(job.progress.ready), max(spec.max_running - len(job.attempts), 0))


def withdraw(state: State, job: Job) -> None:
    """Take a job out of the queue, so that it can be changed."""
    if job.template.spec.variants:
        subsets.offer(state, job, IdSet())
    state.dispatcher.offer(job, 0)


def rank(job: Job) -> tuple[int, float]:
    return -job.demand.priority, job.place


def avoid(state: State, job: Job, nodes: frozenset[str]) -> None:
    """Have a job's next element placed on other nodes than these, if any have room."""
    state.dispatcher.offer(job, 0)
    job.avoid = nodes
    refresh(state, job)
