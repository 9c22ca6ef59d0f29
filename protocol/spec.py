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


class Variant(NamedTuple):
    """What an element asks for. Those of one array differ in it if their rows give resources."""

    shape: Shape = Shape()
    time_limit: float | None = None
    priority: int = 0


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
    directory: bytes | None = None  # with placeholders: where tasks start, counted from `cwd`
    append: bool = False  # to the files of `output` and `error`
    row_options: tuple[tuple[str, str], ...] = ()  # options with placeholders, as they were given
    variants: tuple[Variant, ...] = ()  # what those come to, in place of its own three fields
    variant_numbers: bytes = b""  # of each element, in four bytes
    script_path: bytes | None = None  # in a chunk of a fan-out, where its parent keeps `script`
    # What the submitter found out about the request. None of it makes two requests differ.
    source: bytes | None = None  # the file of the items, and any selection among them
    reads_index: bool = False  # an item that gets another index makes another run
    repeated_paths: tuple[int, ...] = ()  # the streams for which two rows name the same file

    @property
    def all_variants(self) -> tuple[Variant, ...]:
        return self.variants or (Variant(self.shape, self.time_limit, self.priority),)

    def variant_number(self, position: int) -> int:
        return int.from_bytes(self.variant_numbers[4 * position : 4 * position + 4])

    def variant(self, position: int) -> Variant:
        return self.all_variants[self.variant_number(position)]


def digest(blob: bytes) -> bytes:
    return blake2b(blob, digest_size=12).digest()


def to_fields(record: Any) -> dict[str, Any]:
    """The fields of a named tuple that differ from their defaults."""
    defaults = record._field_defaults
    return {
        name: _stored(name, value)
        for name, value in zip(record._fields, record, strict=True)
        if name not in defaults or value != defaults[name]
    }


def _stored(name: str, value: Any) -> Any:
    if name == "variants":
        return list(map(to_fields, value))
    return to_fields(value) if isinstance(value, Shape | ChildSpec) else value


def pack_spec(spec: JobSpec) -> bytes:
    return pack(to_fields(spec))


def unpack_spec(blob: bytes) -> JobSpec:
    """Read a spec that was validated before it was stored."""
    fields = unpack(blob)
    fields["shape"] = Shape(**fields.get("shape", {}))
    fields["dependencies"] = tuple(map(Dependency._make, fields.get("dependencies", ())))
    if "variants" in fields:
        fields["variants"] = tuple(
            Variant(**each | {"shape": Shape(**each.get("shape", {}))})
            for each in fields["variants"]
        )
    if "child" in fields:
        fields["child"] = ChildSpec(**fields["child"])
    return JobSpec(**fields)


def program_name(packed_argv: bytes) -> str:
    """What predictors know a job by."""
    argv = unpack(packed_argv)
    return os.fsdecode(argv[0].rpartition(b"/")[2]) if argv else ""


def identity(spec: JobSpec) -> bytes:
    """What makes two requests the same: all but the environment and what follows the clock."""
    spec = spec._replace(source=None, reads_index=False, repeated_paths=())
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
    of_variants = {name: value for name, value in changes.items() if name in Variant._fields}
    variants = tuple(
        each._replace(**of_variants)._replace(shape=each.shape._replace(**shape))
        for each in spec.variants
    )
    return spec._replace(**changes)._replace(shape=spec.shape._replace(**shape), variants=variants)


def describe_changes(changes: dict[str, Any]) -> str:
    flat = {**changes.get("shape", {}), **changes}
    return ", ".join(f"{field}={value}" for field, value in flat.items() if field != "shape")
