"""Keeping a job's resources for the successor that is next in the queue.

A job hears of its prerequisite's end only once that is synced, while resources are reused at once.
On a busy instance every job of a chain would thus see its predecessor's cores go to a job far
behind it. So where a successor comes first, the predecessor's resources pass to no attempt
that stands by, and are freed with the sync that makes the successor ready.
"""

from itertools import chain, islice

from nestor.broker.core.jobs.queueing import rank
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State

_SUCCESSORS_CONSIDERED = 16  # they are listed by id, so the first are the likeliest


def successor_comes_first(state: State, job: Job) -> bool:
    """Whether the end of this job may make one ready that is ahead of all that are queued."""
    dependents = state.dependents.get(job.id)
    if dependents is None or job.count:
        return False
    direct = (each for each, kind in dependents.by_index.get(None, ()) if kind != "afterstart")
    successors = islice(chain(direct, dependents.corresponding), _SUCCESSORS_CONSIDERED)
    head, ending = state.dispatcher.head(), len(state.attempts) + len(state.unsynced)
    return any(
        not successor.is_held
        and successor.blockers <= ending + 1  # or it must wait for jobs that have yet to start
        and (not isinstance(head, Job) or rank(successor) < rank(head))
        for successor in successors
    )
