"""The order in which a workflow's jobs take their turns, for instances and the simulator alike.

A job's *path* is the longest chain of work from its start to the workflow's end. The longest path
goes first. That puts every job after those it waits for, so an instance needs no other record of
the order than the ids that it hands out in it.
"""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from statistics import median
from typing import NamedTuple

from nestor.protocol.errors import RefusedError

_CYCLE_NAMES_SHOWN = 12


class Step(NamedTuple):
    """A job of a workflow. It knows the others by their positions."""

    name: str
    seconds: float | None
    after: Mapping[int, bool]  # each job that it waits for, and whether for its end or its start


class Path(NamedTuple):
    seconds: float
    jobs: int  # in the chain with the most; it sets a job before its successors when times tie


def critical_path_order(steps: Sequence[Step]) -> list[int]:
    """The positions of the steps, longest path first, and otherwise as they were given."""
    return sorted(range(len(steps)), key=paths(steps).__getitem__, reverse=True)


def paths(steps: Sequence[Step]) -> list[Path]:
    """A step of unknown length counts as the median of the known ones, so with none, as one."""
    typical = median([step.seconds for step in steps if step.seconds is not None] or [1.0])
    own = [typical if step.seconds is None else step.seconds for step in steps]
    seconds, jobs = own.copy(), [1] * len(steps)
    for later in reversed(_prerequisites_first(steps)):
        for earlier, for_end in steps[later].after.items():
            lead = own[earlier] if for_end else 0
            seconds[earlier] = max(seconds[earlier], lead + seconds[later])
            jobs[earlier] = max(jobs[earlier], jobs[later] + 1)
    return list(map(Path, seconds, jobs))


def _prerequisites_first(steps: Sequence[Step]) -> list[int]:
    graph = {position: step.after.keys() for position, step in enumerate(steps)}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        names = [f"{steps[position].name:.60}" for position in reversed(error.args[1])]
    if (hidden := len(names) - _CYCLE_NAMES_SHOWN) > 1:
        names[_CYCLE_NAMES_SHOWN - 2 : -2] = [f"({hidden:,} more)"]
    raise RefusedError(
        f"there is a cycle, in which each job waits for the next: {' -> '.join(names)}; "
        "remove one of these dependencies"
    )
