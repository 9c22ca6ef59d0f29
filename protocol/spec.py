"""A job's spec: all of its request but the command, the name and the key.

Equal specs are stored, sent and validated once. The bulky parts (environment, items, script) are
blobs that the spec names by digest. Specs are stored by field name, leaving out defaults, so a
field may be added but never renamed, and a default never changes.
"""

import os
from _blake2 import blake2b  # as hashlib has it, which would load OpenSSL for every command
from typing import Any, Literal, NamedTuple

from nestor.protocol.arrays import Ranges
from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.protocol.wire import pack, unpack

DependencyKind = Literal["afterok", "afterany", "afternotok", "afterstart", "aftercorr"]


class Dependency(NamedTuple):
    kind: DependencyKind
    job: int  # in a workflow's message, -1 stands for its first job, -2 for its second, and so on
    element: int | None = None  # an index


class ChildSpec(NamedTuple):
    """What makes a job an instance of its own."""

    scheduler: str | None = None
    placement: str | None = None
    predictor: str | None = None
    keep_alive: bool = False
    ignore_failures: bool = False
    remote_command: bool = False  # COMMAND is run by the submitter, at its own terminal
    maximum: int | None = None  # elastic: the most nodes, or tasks if the shape names no nodes
    serves: int | None = None  # the array of the parent whose elements this child runs


class JobSpec(NamedTuple):
    shape: Shape = Shape()
    cwd: bytes = b"/"
    environment: bytes = b""
    variables: tuple[tuple[bytes, bytes], ...] = ()  # set on top of the environment
    script: bytes | None = None  # runs in place of the command's first word
    time_limit: float | None = None
    warning: tuple[int, float] | None = None  # a signal, and how long before the end it is sent
    priority: int = 0
    begin: float | None = None
    deadline: float | None = None
    preemptible: bool = False
    held: bool = False
    retries: int = 0
    dependencies: tuple[Dependency, ...] = ()
    indexes: Ranges = ()  # empty unless the job is an array
    items: bytes | None = None
    columns: tuple[str, ...] = ()
    max_running: int | None = None
    max_failures: int | None = None
    fan_out: tuple[int, ...] = ()
    origin: int | None = None  # in a chunk of a fan-out, the array that the user submitted
    input: bytes | None = None
    output: bytes | None = None
    error: bytes | None = None
    once: bool = False
    attached: bool = False  # its standard input comes from the submitter
    bound: bool = False  # it is cancelled when the submitter goes
    child: ChildSpec | None = None


def digest(blob: bytes) -> bytes:
    return blake2b(blob, digest_size=12).digest()


def to_fields(record: Any) -> dict[str, Any]:
    """The fields of a named tuple that differ from their defaults."""
    defaults = record._field_defaults
    return {
        name: to_fields(value) if isinstance(value, Shape | ChildSpec) else value
        for name, value in zip(record._fields, record, strict=True)
        if name not in defaults or value != defaults[name]
    }


def pack_spec(spec: JobSpec) -> bytes:
    return pack(to_fields(spec))


def unpack_spec(blob: bytes) -> JobSpec:
    """Read a spec that was validated before it was stored."""
    fields = unpack(blob)
    fields["shape"] = Shape(**fields.get("shape", {}))
    fields["dependencies"] = tuple(map(Dependency._make, fields.get("dependencies", ())))
    if "child" in fields:
        fields["child"] = ChildSpec(**fields["child"])
    return JobSpec(**fields)


def program_name(packed_argv: bytes) -> str:
    """What predictors know a job by."""
    argv = unpack(packed_argv)
    return os.fsdecode(argv[0].rpartition(b"/")[2]) if argv else ""


def identity(spec: JobSpec) -> bytes:
    """What makes two requests the same: all but the environment and what follows the clock."""
    return pack_spec(spec._replace(environment=b"", begin=None, deadline=None))


AMENDABLE = frozenset({"shape", "time_limit", "priority", "max_running", "retries", "deadline"})


def amend(spec: JobSpec, changes: dict[str, Any]) -> JobSpec:
    """A spec with some fields changed; those of its shape are given under "shape"."""
    if not isinstance(shape := changes.get("shape", {}), dict):
        raise RefusedError("a change of shape is a table of its fields")
    if unknown := (changes.keys() - AMENDABLE) | (shape.keys() - set(Shape._fields)):
        raise RefusedError(
            f"a job's {min(map(str, unknown)):.60} cannot be changed; submit a new job"
        )
    return spec._replace(**{**changes, "shape": spec.shape._replace(**shape)})
