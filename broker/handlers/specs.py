"""Refusing a job spec that is malformed, contradicts itself, or could never run here."""

import math
import signal
from collections.abc import Mapping
from functools import lru_cache

from nestor.broker.core.elasticity import fits_at_maximum
from nestor.broker.core.state import State
from nestor.broker.handlers.call import check
from nestor.kvs.submissions import CheckedSpec
from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec, digest, identity, pack_spec
from nestor.protocol.wire import unpack

_LARGEST = 2**62


@lru_cache(maxsize=256)
def read_spec(packed: bytes) -> CheckedSpec:
    try:
        fields = unpack(packed)
    except (ValueError, TypeError):
        raise RefusedError("a job's spec is malformed") from None
    spec: JobSpec = check(JobSpec, fields)
    check_shape(spec.shape)
    _check_numbers(spec)
    _check_combinations(spec)
    canonical = pack_spec(spec)
    size = Indexes(spec.indexes).size if spec.indexes else 1
    return CheckedSpec(spec, canonical, digest(canonical), identity(spec), size)


def check_blobs(checked: CheckedSpec, blobs: Mapping[bytes, bytes]) -> None:
    spec = checked.spec
    if not {spec.environment, *filter(None, (spec.items, spec.script))} <= blobs.keys():
        raise RefusedError("a job's spec names an environment, items or a script that was not sent")
    _check_environment(blobs[spec.environment])
    if spec.items and blobs[spec.items].count(b"\0") != checked.size * (len(spec.columns) or 1):
        raise RefusedError("an array does not have one item for each index")


@lru_cache(maxsize=16)
def _check_environment(packed: bytes) -> None:
    try:
        variables = unpack(packed)
        is_valid = all(type(word) is bytes for pair in variables.items() for word in pair)
    except (ValueError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise RefusedError("a job's environment is malformed")


def check_fit(state: State, spec: JobSpec) -> None:
    settings = state.settings
    if settings.depth + len(spec.fan_out) + bool(spec.child) > limits.NESTING_DEPTH:
        raise RefusedError(f"instances nest at most {limits.NESTING_DEPTH} deep; use `submit`")
    if settings.listen and settings.parent_job is None:
        return  # nodes may yet join
    reason = state.dispatcher.refusal(spec.shape)
    if reason and not all(member.present for member in state.members.values()):
        whole = state.blueprint([member.vertex for member in state.members.values()])
        reason = state.dispatcher.refusal(spec.shape, whole)
    if reason and not fits_at_maximum(state, spec.shape):
        raise RefusedError(f"the job can never run here: {reason}")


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
    if spec.time_limit is not None and not 0 < spec.time_limit < math.inf:
        raise RefusedError("a time limit must be above zero; leave it out for none")
    _within("priority", spec.priority, -_LARGEST)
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
    paths = (spec.cwd, spec.input, spec.output, spec.error)
    if any(path and b"\0" in path for path in paths):
        raise RefusedError("a path holds a NUL byte")
    if spec.indexes and (spec.child or spec.attached):
        raise RefusedError("only `submit` takes an array")
    if not spec.indexes and (spec.items or spec.max_running or spec.max_failures or spec.fan_out):
        raise RefusedError("that option is for arrays; add --array, --each-line or --each-row")
    if spec.origin or (spec.child and spec.child.serves):
        raise RefusedError("only a fan-out makes chunks and workers")


def _within(what: str, value: float | None, least: int, most: int = _LARGEST) -> None:
    if value is not None and not least <= value <= most:
        bound = f"at most {most:,}" if value > most else f"at least {least:,}"
        raise RefusedError(f"{what} must be {bound}, not {value}")
