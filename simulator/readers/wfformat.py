"""WfFormat 1.5, the WfCommons record of a workflow's run.

`workflow.specification` has the graph and `workflow.execution` what each task took.
"""

from collections.abc import Iterator
from math import ceil

from nestor.protocol.critical_path import Step, paths
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.shape import Shape
from nestor.scheduler_plugins import Demand
from nestor.simulator.machines import MachineChoice
from nestor.simulator.readers.builder import TraceBuilder
from nestor.simulator.readers.json_fields import Object, number
from nestor.simulator.trace import After, Trace, TraceJob


def read_wfformat(name: str, document: Object, choice: MachineChoice) -> Trace:
    specification, execution = _parts(document)
    tasks, runs = _by_id(specification, "specification"), _by_id(execution, "execution")
    parents = _parents(tasks)
    machine = choice.for_size(None) or choice.for_size(_recorded_cores(execution))
    if machine is None:
        raise RefusedError("does not say how many cores it ran on; give --cores or --machine")
    builder = TraceBuilder(name, machine)
    for task_id, task in tasks.items():
        place, run = f"task {task_id:.80}", runs.get(task_id, {})
        with naming(place):
            seconds, cores = number(run, "runtimeInSeconds"), number(run, "coreCount")
        if seconds is None:
            # Unlike a job that is left out, it still keeps its children behind its parents.
            builder.note("no run time, so it takes none", place)
        demand = Demand(Shape(cores_per_task=ceil(cores or 1)), program=_program(task, run))
        after = tuple(map(After, parents[task_id]))
        label = str(task.get("name", ""))
        builder.add(TraceJob(task_id, 0.0, seconds or 0.0, demand, label, after=after), place)
    trace = builder.finish()
    trace.is_workflow = True
    return trace


def _parts(document: Object) -> tuple[Object, Object]:
    match document["workflow"]:
        case {"specification": dict(specification), "execution": dict(execution)}:
            return specification, execution
        case {"specification": dict()}:
            raise RefusedError("has no `execution`, and so no run times; give the record of a run")
    raise RefusedError(
        "has no `specification` in its `workflow`; if it is older than WfFormat 1.5, "
        "convert it with WfCommons' wfcommons-migrate-instance.py"
    )


def _by_id(part: Object, part_name: str) -> dict[str, Object]:
    found: dict[str, Object] = {}
    with naming(part_name):
        for position, task in enumerate(_objects(part, "tasks"), start=1):
            if not (isinstance(task_id := task.get("id"), str) and task_id):
                raise RefusedError(f"entry {position} of `tasks` has no `id`; give it one, as text")
            if found.setdefault(task_id, task) is not task:
                raise RefusedError(f"two tasks have the id {task_id!r:.80}; rename one")
    return found


def _objects(part: Object, key: str) -> list[Object]:
    entries = part.get(key)
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise RefusedError(f"`{key}` is not a list of objects; correct it")
    return entries


def _parents(tasks: dict[str, Object]) -> dict[str, dict[str, None]]:
    """A file gives each edge from both its ends, and either is enough."""
    parents: dict[str, dict[str, None]] = {task_id: {} for task_id in tasks}
    for task_id in tasks:
        with naming(f"task {task_id:.80}"):
            parents[task_id] |= dict.fromkeys(_relatives(tasks, task_id, "parents"))
            for child in _relatives(tasks, task_id, "children"):
                parents[child][task_id] = None
    positions = {task_id: position for position, task_id in enumerate(tasks)}
    steps = [Step(each, None, {positions[p]: True for p in parents[each]}) for each in tasks]
    paths(steps)  # which refuses a cycle
    return parents


def _relatives(tasks: dict[str, Object], task_id: str, key: str) -> Iterator[str]:
    if not isinstance(relatives := tasks[task_id].get(key) or [], list):
        raise RefusedError(f"`{key}` is not a list of ids; correct it")
    for relative in relatives:
        if not (isinstance(relative, str) and relative in tasks):
            raise RefusedError(f"`{key}` has {relative!r:.80}, which is no task's id; correct it")
        yield relative


def _recorded_cores(execution: Object) -> int | None:
    machines = _objects(execution, "machines") if execution.get("machines") else []
    cpus = [machine["cpu"] for machine in machines if isinstance(machine.get("cpu"), dict)]
    return ceil(sum(number(cpu, "coreCount") or 0 for cpu in cpus)) or None


def _program(task: Object, run: Object) -> str:
    """What predictors know a task by. Some systems record a whole script as its program."""
    match run:
        case {"command": {"program": str(program)}} if len(program.split()) == 1:
            return program
    return str(task.get("name", ""))
