"""What one attempt runs: a job's command, directory, variables and files, placeholders filled."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from nestor.protocol.placeholders import Values, fields, fill
from nestor.protocol.spec import JobSpec

STDOUT, STDERR = 1, 2

Files = tuple[bytes | None, bytes | None, bytes | None]  # input, output and error


class Invocation(NamedTuple):
    argv: tuple[bytes, ...]
    cwd: bytes
    variables: dict[bytes, bytes]
    files: Files | None


def invoke(
    spec: JobSpec, argv: tuple[bytes, ...], element: Values, job: bytes, attempt: bytes
) -> Invocation:
    """`element` has the values of an array's element, and is empty for any other job."""
    if element and b"{" in b"".join(argv):
        argv = tuple([fill(word, element) for word in argv])
    if not (spec.variables or spec.directory or spec.input or spec.output or spec.error):
        return Invocation(argv, spec.cwd, {}, None)
    # The command does not get these two, since programs often hold `{id}` as text of their own.
    values = {b"id": job, b"attempt": attempt, **element}
    cwd = spec.cwd
    if spec.directory:
        cwd = os.path.normpath(os.path.join(cwd, fill(spec.directory, values)))
    source, output, error = (
        path and fill(path, values) for path in (spec.input, spec.output, spec.error or spec.output)
    )
    files = (source, output, error) if spec.input or spec.output or spec.error else None
    variables = {name: fill(value, values) for name, value in spec.variables}
    return Invocation(argv, cwd, variables, files)


def file_patterns(spec: JobSpec) -> dict[int, bytes]:
    """By stream, the file that it goes to. A device, which anyone may write, does not count."""
    paths = {STDOUT: spec.output, STDERR: spec.error or spec.output}
    return {
        stream: os.path.join(spec.directory or b"", path)
        for stream, path in paths.items()
        if path and (not path.startswith(b"/dev/") or path.startswith(b"/dev/shm/"))
    }


def shared_streams(spec: JobSpec) -> Sequence[int]:
    """The streams that several elements of an array write to one file."""
    if not spec.indexes or spec.origin:
        return ()
    if spec.indexes[0][0] == spec.indexes[-1][1]:
        return ()  # a lone element
    names = {b"index", b"item", *map(os.fsencode, spec.columns)}
    return [
        stream
        for stream, pattern in file_patterns(spec).items()
        if stream in spec.repeated_paths or not any(fields(pattern, names))
    ]


def obstacle_to_fan_out(spec: JobSpec) -> str | None:
    """Why an array has to stay in one instance."""
    if spec.variants:
        return "its rows give resources"
    return (
        "its elements share a file, which one process must write" if shared_streams(spec) else None
    )
