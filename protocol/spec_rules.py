"""What must hold of any spec before it is stored, whatever instance it is for."""

import math
import signal

from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec, Variant

_LARGEST = 2**62
# The launcher opens a job's files, so these would name the launcher's own streams.
_OWN_DESCRIPTORS = (b"/dev/stdin", b"/dev/stdout", b"/dev/stderr", b"/dev/fd/", b"/proc/self/fd/")


def check_spec(spec: JobSpec) -> None:
    _within("the different sets of resources", len(spec.variants), 0, limits.VARIANTS)
    for variant in spec.all_variants:
        check_variant(variant)
    _check_numbers(spec)
    _check_combinations(spec)


def check_variant(variant: Variant) -> None:
    check_shape(variant.shape)
    if variant.time_limit is not None and not 0 < variant.time_limit < math.inf:
        raise RefusedError("a time limit must be above zero; leave it out for none")
    _within("priority", variant.priority, -_LARGEST)


def check_shape(shape: Shape, least_tasks: int = 1) -> None:
    _within("tasks", shape.tasks, least_tasks, limits.TASKS_PER_JOB)
    _within("nodes", shape.nodes, 1, shape.tasks)
    _within("tasks per node", shape.tasks_per_node, 1)
    _within("cores per task", shape.cores_per_task, 1, limits.CORES_PER_NODE)
    _within("GPUs per task", shape.gpus_per_task, 0, limits.CORES_PER_NODE)
    _within("GPUs per node", shape.gpus_per_node, 0, limits.CORES_PER_NODE)
    _within("memory", shape.memory_per_task, 0)
    _within("memory", shape.memory_per_node, 0)
    for name, amount in (*shape.io, *shape.pools):
        _within(name or "bandwidth", amount, 0)


def _check_numbers(spec: JobSpec) -> None:
    _within("retries", spec.retries, 0)
    _within("begin time", spec.begin, 0)
    _within("deadline", spec.deadline, 0)
    _within("the most elements running", spec.max_running, 1)
    _within("the most failures", spec.max_failures, 1)
    for _, job, element in spec.dependencies:
        _within("a dependency's job", job, -_LARGEST)
        _within("a dependency's element", element, 0)
    if spec.child:
        _within("the elastic maximum", spec.child.maximum, spec.shape.nodes or spec.shape.tasks)
    for children in spec.fan_out:
        _within("the children at one level of a fan-out", children, 1, limits.FAN_OUT_CHILDREN)
    if spec.warning:
        _within("the signal", spec.warning[0], 1, signal.NSIG - 1)
        _within("the signal's lead time", spec.warning[1], 0)


def _check_combinations(spec: JobSpec) -> None:
    paths = (spec.cwd, spec.directory, spec.input, spec.output, spec.error)
    if any(path and b"\0" in path for path in paths):
        raise RefusedError("a path holds a NUL byte")
    if any(path and path.startswith(_OWN_DESCRIPTORS) for path in paths):
        raise RefusedError("/dev/stdout and its like are not the job's; leave the option out")
    if spec.indexes and (spec.child or spec.attached):
        raise RefusedError("only `submit` takes an array")
    if not spec.indexes and (spec.items or spec.max_running or spec.max_failures or spec.fan_out):
        raise RefusedError("that option is for arrays; add --array, --each-line or --each-row")
    if any(b"\0" in word for variable in spec.variables for word in variable):
        raise RefusedError("a variable holds a NUL byte")
    if spec.variants or spec.variant_numbers:
        size = Indexes(spec.indexes).size
        numbers = map(spec.variant_number, range(size))
        if len(spec.variant_numbers) != 4 * size or max(numbers, default=0) >= len(spec.variants):
            raise RefusedError("an array does not have resources for each element")
        if not size:
            raise RefusedError("only an array's rows can give resources")
    if spec.origin or spec.script_path or (spec.child and spec.child.serves):
        raise RefusedError("only a fan-out makes chunks and workers")


def _within(what: str, value: float | None, least: int, most: int = _LARGEST) -> None:
    if value is not None and not least <= value <= most:
        bound = f"at most {most:,}" if value > most else f"at least {least:,}"
        raise RefusedError(f"{what} must be {bound}, not {value}")
