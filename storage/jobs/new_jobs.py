"""The jobs of a submit as they are about to be stored, with or without a leader."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from nestor.protocol import limits
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.invocation import obstacle_to_fan_out
from nestor.protocol.operations import SentJob
from nestor.protocol.spec import Dependency, JobSpec, digest, identity, pack_spec
from nestor.storage.state_dir import write_private


class CheckedSpec(NamedTuple):
    spec: JobSpec
    packed: bytes
    digest: bytes
    identity: bytes
    size: int


class NewJob(NamedTuple):
    spec: CheckedSpec
    argv: Sequence[bytes]
    name: str | None
    key: str | None
    after: Sequence[Dependency] = ()  # in a workflow, in place of those of its spec


def checked_spec(spec: JobSpec) -> CheckedSpec:
    """Of a spec that has passed its checks."""
    request = identity(spec)
    if spec.fan_out and not spec.origin and obstacle_to_fan_out(spec):
        spec = spec._replace(fan_out=())  # the submitter has been told
    packed = pack_spec(spec)
    return CheckedSpec(spec, packed, digest(packed), request, Indexes(spec.indexes).size or 1)


def read_jobs(
    specs: Sequence[CheckedSpec],
    jobs: Sequence[SentJob],
    after: Sequence[Sequence[Dependency]] | None,
) -> list[NewJob]:
    """`after` makes the jobs a workflow, and has the dependencies of each."""
    new_jobs = []
    for (number, argv, name, key), dependencies in zip(jobs, after or repeat(()), strict=False):
        if not 0 <= number < len(specs):
            raise RefusedError("a job names a spec that was not sent")
        _check_words(argv, name, key, is_child=specs[number].spec.child is not None)
        new_jobs.append(NewJob(specs[number], argv, name, key or None, dependencies))
    return new_jobs


def _check_words(argv: list[bytes], name: str | None, key: str | None, *, is_child: bool) -> None:
    if not (argv and argv[0]) and not (is_child and not argv):
        raise RefusedError("the command is empty; name a program to run")
    if b"\0" in b"".join(argv):
        raise RefusedError("an argument holds a NUL byte, which no program can take")
    if len(name or "") > limits.NAME_CHARACTERS or len(key or "") > limits.NAME_CHARACTERS:
        raise RefusedError(f"a name or key is at most {limits.NAME_CHARACTERS:,} characters long")


def keep_scripts(
    folder: Path, specs: Iterable[CheckedSpec], blobs: dict[bytes, bytes]
) -> dict[bytes, bytes]:
    """Write the captured scripts to their files, and return the other blobs."""
    scripts = {each.spec.script for each in specs if each.spec.script}
    for script in scripts:
        if not (path := folder / script.hex()).exists():
            write_private(path, _runnable(blobs[script]), mode=0o700)
    return {name: blob for name, blob in blobs.items() if name not in scripts}


def _runnable(script: bytes) -> bytes:
    return script if script.startswith((b"#!", b"\x7fELF")) else b"#!/bin/sh\n" + script
