"""Refusing a job spec that is malformed, contradicts itself, or could never run here."""

from collections.abc import Mapping
from functools import lru_cache

from nestor.broker.core.elasticity import fits_at_maximum
from nestor.broker.core.state import State
from nestor.broker.handlers.call import check
from nestor.kvs.submissions import CheckedSpec
from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.spec import JobSpec, digest, identity, pack_spec
from nestor.protocol.spec_rules import check_spec
from nestor.protocol.wire import unpack


@lru_cache(maxsize=256)
def read_spec(packed: bytes) -> CheckedSpec:
    try:
        fields = unpack(packed)
    except (ValueError, TypeError):
        raise RefusedError("a job's spec is malformed") from None
    spec: JobSpec = check(JobSpec, fields)
    check_spec(spec)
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
        if settings.parent_job is not None:
            reason += "; a child has only what its job asked for, and `nestor grow` adds to that"
        raise RefusedError(f"the job can never run here: {reason}")
