"""Arrays whose rows ask for different resources.

The scheduler knows one demand for each entry of its queue. Such an array therefore stays out of
the queue itself, and has an entry for each variant of which it has elements ready.
"""

from collections.abc import Collection

from nestor.broker.core.model.job import Job, Subset
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.scheduler_plugins.engine.dispatcher import Waiting


def offer(state: State, job: Job, positions: IdSet) -> None:
    """Have just these elements in the queue, at a cost that follows what has changed."""
    progress, spec = job.progress, job.template.spec
    changed: dict[int, Subset] = {}
    for position in progress.offered - positions:
        number = spec.variant_number(position)
        changed[number] = progress.subsets[number]
        changed[number].ready.discard(position)
    for position in positions - progress.offered:
        number = spec.variant_number(position)
        if number not in progress.subsets:
            progress.subsets[number] = Subset(job, position)
        changed[number] = progress.subsets[number]
        changed[number].ready.add(position)
    progress.offered = positions.copy()
    for number, subset in changed.items():
        state.dispatcher.offer(subset, len(subset.ready))
        if not subset.ready:
            del progress.subsets[number]


def take(subset: Subset) -> int:
    """The position of the element that the scheduler has just started."""
    progress, position = subset.job.progress, subset.ready.pop_lowest()
    progress.offered.discard(position)
    progress.ready.discard(position)
    if not subset.ready:
        del progress.subsets[subset.job.template.spec.variant_number(position)]
    return position


def queue_entries(job: Job) -> Collection[Waiting]:
    """What stands for a job in the scheduler's queue."""
    if job.template.spec.variants:
        return job.progress.subsets.values()
    return [job] if job.count else []
