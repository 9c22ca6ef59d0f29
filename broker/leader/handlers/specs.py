"""Refusing a job spec that is malformed, contradicts itself, or could never run here."""

from collections.abc import Mapping
from functools import lru_cache

from nestor.broker.core.child.elastic import fits_at_maximum
from nestor.broker.core.model.state import State
from nestor.broker.leader.handlers.call import check
from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.process_state import ProcessState
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec
from nestor.protocol.spec_rules import check_spec
from nestor.protocol.wire import unpack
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


def check_fit(state: State, spec: JobSpec) -> None:
    settings = state.settings
    if settings.depth + len(spec.fan_out) + bool(spec.child) > limits.NESTING_DEPTH:
        raise RefusedError(f"instances nest at most {limits.NESTING_DEPTH} deep; use `submit`")
    if settings.listen and settings.parent_job is None:
        return  # nodes may yet join
    for shape in dict.fromkeys(variant.shape for variant in spec.all_variants):
        if reason := _refusal(state, shape):
            raise RefusedError(f"{_asker(spec, shape)} can never run here: {reason}")


def _refusal(state: State, shape: Shape) -> str | None:
    reason = state.dispatcher.refusal(shape)
    if reason and not all(member.present for member in state.members.values()):
        whole = state.blueprint([member.vertex for member in state.members.values()])
        reason = state.dispatcher.refusal(shape, whole)
    if not reason or fits_at_maximum(state, shape):
        return None
    if state.settings.parent_job is not None:
        reason += "; a child has only what its job asked for, and `nestor grow` adds to that"
    return reason


def _asker(spec: JobSpec, shape: Shape) -> str:
    for position, index in enumerate(Indexes(spec.indexes) if spec.variants else ()):
        if spec.variant(position).shape == shape:
            return f"element {index}"
    return "the job"
