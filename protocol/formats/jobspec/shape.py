"""A jobspec's resources and number of tasks, as the options of a shape."""

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.jobspec.schema import PerResource, Resource, Task


def read_shape(
    top: Resource, task: Task, per_resource: PerResource | None, unmet: list[str]
) -> dict[str, int | None]:
    """`per_resource` sets the number of tasks apart from the slots, as `--tasks-per-node` does."""
    if top.type not in ("node", "slot"):
        raise RefusedError(f"resources begin with a {top.type}; begin with a node or a slot")
    node, slot = (top, top.inside[0]) if top.type == "node" else (None, top)
    if task.slot != slot.label:
        raise RefusedError(f"no slot has the task's label {task.slot!r:.60}; label the slot so")
    whole = {
        "nodes": node.count if node else None,
        "exclusive": True if node and node.exclusive else None,
    }
    per_slot = {resource.type: resource.count for resource in slot.inside}
    cores, gpus = per_slot["core"], per_slot.get("gpu", 0)
    if per_resource:
        return whole | _divide(node, slot.count * cores, slot.count * gpus, per_resource, unmet)
    nodes = node.count if node else 1
    tasks = task.count.total or nodes * slot.count
    if tasks < nodes:
        raise RefusedError(f"{tasks} tasks cannot use {nodes} nodes; raise the total")
    return whole | {
        "tasks": tasks,
        "tasks_per_node": slot.count if node and task.count.per_slot else None,
        "cores_per_task": cores,
        "gpus_per_task": gpus or None,
    }


def _divide(
    node: Resource | None, cores: int, gpus: int, per_resource: PerResource, unmet: list[str]
) -> dict[str, int | None]:
    """Shares out the cores and GPUs of each node, or of the job if it has no node count."""
    if per_resource.type == "node":
        tasks = per_resource.count
        if node is None:
            raise RefusedError("per-resource counts tasks by node, but no nodes; add -N in Flux")
    else:
        tasks = per_resource.count * cores
        if node.exclusive if node else gpus:
            raise RefusedError(
                "per-resource by core is not supported with whole nodes, or with GPUs and no "
                "nodes; use --tasks-per-node or -n in Flux"
            )
    if cores % tasks and not (node and node.exclusive):
        each = max(cores // tasks, 1)
        unmet.append(f"{cores} cores for {tasks} tasks (each task gets {each} of its own)")
    return {
        "tasks": tasks * (node.count if node else 1),
        "tasks_per_node": tasks if node else None,
        "cores_per_task": max(cores // tasks, 1),
        "gpus_per_node": gpus or None,
    }
