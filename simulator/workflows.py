"""The order of a workflow's jobs in the queue."""

from typing import Literal, get_args

from nestor.protocol.critical_path import Step, critical_path_order
from nestor.protocol.errors import RefusedError
from nestor.simulator.trace import Trace

# An instance ranks by critical path if its jobs have estimates, and by depth if they have none.
WorkflowOrder = Literal["critical-path", "depth", "file"]


def places(trace: Trace, order: WorkflowOrder) -> dict[int, int]:
    """The place in the queue of each job of a workflow, by its position in the trace."""
    if order not in (known := get_args(WorkflowOrder)):
        raise RefusedError(f"{order!r:.40} is not an order; choose from {', '.join(known)}")
    if order == "file" or not trace.is_workflow:
        return {}
    ranked = critical_path_order(steps(trace, timed=order == "critical-path"))
    return {position: place for place, position in enumerate(ranked)}


def steps(trace: Trace, *, timed: bool) -> list[Step]:
    positions = {job.id: position for position, job in enumerate(trace.jobs)}
    return [
        Step(
            job.id,
            job.run_seconds if timed else None,
            {positions[each.id]: not each.started for each in job.after if each.id in positions},
        )
        for job in trace.jobs
    ]
