"""Refusing a job spec that is malformed, contradicts itself, or could never run here."""

from collections.abc import Mapping
from functools import lru_cache

from nestor.broker.core.instance.instance import Instance
from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.process_state import ProcessState
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec
from nestor.protocol.spec_rules import check_spec
from nestor.protocol.validation import check
from nestor.protocol.wire import unpack
from nestor.scheduler_plugins.registry import load
from nestor.storage.epoch import PLUGIN_KINDS
from nestor.storage.jobs.new_jobs import CheckedSpec, checked_spec


@lru_cache(maxsize=256)
def read_spec(packed: bytes) -> CheckedSpec:
    try:
        fields = unpack(packed)
    except (ValueError, TypeError):
        raise RefusedError("a job's spec is malformed") from None
    spec: JobSpec = check(JobSpec, fields)
    check_spec(spec)
    return checked_spec(spec)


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
        is_valid = is_valid and ProcessState.take_from(variables).is_valid()
    except (ValueError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise RefusedError("a job's environment is malformed")


def check_plugins(spec: JobSpec) -> None:
    """A plugin in a file is left to the child, as the parent runs none of a child's code."""
    for kind in PLUGIN_KINDS:
        if (plugin := getattr(spec.child, kind, None)) and ".py:" not in plugin:
            load(kind, plugin)


def check_fit(instance: Instance, spec: JobSpec) -> None:
    settings = instance.state.settings
    if settings.depth + len(spec.fan_out) + bool(spec.child) > limits.NESTING_DEPTH:
        raise RefusedError(f"instances nest at most {limits.NESTING_DEPTH} deep; use `submit`")
    if settings.listen and settings.parent_job is None:
        return  # nodes may yet join
    for shape in dict.fromkeys(variant.shape for variant in spec.all_variants):
        if reason := _refusal(instance, shape):
            raise RefusedError(f"{_asker(spec, shape)} can never run here: {reason}")


def _refusal(instance: Instance, shape: Shape) -> str | None:
    dispatcher, nodes = instance.state.dispatcher, instance.state.nodes.values()
    reason = dispatcher.refusal(shape)
    if reason and not all(node.is_present for node in nodes):  # they may come back
        reason = dispatcher.refusal(shape, instance.nodes.graph_of([n.vertex for n in nodes]))
    if not reason or instance.child is None:
        return reason
    if instance.child.elastic.fits_at_maximum(shape):
        return None
    return f"{reason}; a child has only what its job asked for, and `nestor grow` adds to that"


def _asker(spec: JobSpec, shape: Shape) -> str:
    for position, index in enumerate(Indexes(spec.indexes) if spec.variants else ()):
        if spec.variant(position).shape == shape:
            return f"element {index}"
    return "the job"
