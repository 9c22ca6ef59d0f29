"""A job's directory and files: what the submitter can find out about them before it runs."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nestor.api._submit.array_options import Array
from nestor.api._values.values import to_path
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.invocation import file_patterns
from nestor.protocol.placeholders import fields, fill
from nestor.protocol.spec import JobSpec


def read_directory(options: Mapping[str, Any], array: Array) -> dict[str, Any]:
    """The fields of the spec: `cwd`, and `directory` if each run has one of its own."""
    with naming("cwd"):
        path = to_path(options.get("cwd", "."))
    try:
        if _is_per_run(path, array):
            return {"cwd": os.getcwdb(), "directory": path}
        return {"cwd": os.path.abspath(path)}
    except FileNotFoundError:
        raise RefusedError("the current directory is gone; change to another") from None


def script_folder(options: Mapping[str, Any], array: Array) -> bytes:
    """Where the submitter looks for a script whose path is relative."""
    return bytes(read_directory(options, array)["cwd"]) if "cwd" in options else b""


def _is_per_run(path: bytes, array: Array) -> bool:
    return fill(path, dict.fromkeys([*array.names, b"id", b"attempt"], b"")) != path


def drop_false_directory(environment: dict[bytes, bytes], spec: JobSpec) -> None:
    """The launcher sets PWD if there is none. A true one stays, as it may lead through links."""
    with suppress(OSError, ValueError):
        if not spec.directory and os.path.samefile(environment.get(b"PWD", b""), spec.cwd):
            return
    environment.pop(b"PWD", None)


def with_placeholders(spec: JobSpec) -> list[bytes]:
    """The values of a spec in which placeholders are replaced."""
    words = (spec.directory, spec.input, spec.output, spec.error, *dict(spec.variables).values())
    return list(filter(None, words))


def examine_files(spec: JobSpec, array: Array) -> JobSpec:
    """Refuse files that cannot be meant, and note the streams for which two rows name one file."""
    patterns = file_patterns(spec)
    source = spec.input and _whole(spec, os.path.join(spec.directory or b"", spec.input))
    for pattern in patterns.values():
        name = os.fsdecode(pattern)
        if pattern.endswith(b"/") or os.path.isdir(_whole(spec, pattern)):
            raise RefusedError(
                f"{name!r:.80} is a directory; name a file in it, such as {{id}}.out"
            )
        if _whole(spec, pattern) == source:
            raise RefusedError(f"the output would overwrite the input {name!r:.80}; name another")
    repeated = {each: _repeats(spec, each, array) for each in set(patterns.values())}
    return spec._replace(repeated_paths=tuple(s for s, each in patterns.items() if repeated[each]))


def _repeats(spec: JobSpec, pattern: bytes, array: Array) -> bool:
    used = {field.name for field in fields(pattern, array.names)}
    if not (array.rows and used) or (b"index" in used and "index" not in array.columns):
        return False
    seen = {_whole(spec, fill(pattern, values)) for _, values in array.elements()}
    return len(seen) < len(array.rows)


def _whole(spec: JobSpec, path: bytes) -> bytes:
    return os.path.normpath(os.path.join(spec.cwd, path))
