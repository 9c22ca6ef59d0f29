"""From a job's options to its spec. The leader checks the values; this only reads their forms."""

import codecs
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nestor.api._submit import paths
from nestor.api._submit.array_options import Array, read_array
from nestor.api._submit.command_text import Script, ScriptFinder, mpirun_ranks, runs_its_arguments
from nestor.api._submit.environment import apply_rules, inherited
from nestor.api._submit.spec_fields import (
    Options,
    read_fields,
    read_instance_options,
    split_row_options,
    to_variant,
)
from nestor.api._transport.connection import pack_checked
from nestor.api._values import values
from nestor.api.options import id_of
from nestor.protocol import limits, process_state
from nestor.protocol.arrays import pack_items
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming, read_bytes
from nestor.protocol.notices import warn
from nestor.protocol.placeholders import fields, formatted
from nestor.protocol.process_state import UNKNOWN_RANKS, ProcessState
from nestor.protocol.spec import ChildSpec, Dependency, JobSpec, digest, to_fields
from nestor.storage.state_dir import StateDir, parse_uri

RUN_A_LINE = [b"bash", b"-c", b"--", b"{item}"]  # the command of `each_command`
_MOST_WARNINGS = 20  # of one submission
_may_need_review = re.compile(rb"[{$]|srun").search  # faster than three tests with `in`


class _Request(NamedTuple):
    spec: JobSpec
    packed: tuple[bytes, list[bytes]]
    variables: set[bytes]
    reviewed: set[Script]


class SharedOptions:
    """Options that many jobs may have, with what has been worked out of them so far."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.array: Array | None = None
        self.lines: Script | None = None  # of `each_command`
        self.script_folder = b""
        # By the arguments of `SpecReader._read`, which are all that a spec takes from its command.
        self.requests: dict[tuple[bytes | None, int, bool], _Request] = {}
        # The packed spec of each program whose arguments have no bearing on it.
        self.by_program: dict[bytes, tuple[bytes, list[bytes]]] = {}


def command_of(argv: list[bytes], options: Options) -> tuple[list[bytes], str | None]:
    """A job's words and its name, either of which `each_command` may imply."""
    name = options.get("name")
    if "each_command" not in options:
        if argv and argv[0].startswith(b"~/"):
            return [values.to_path(argv[0]), *argv[1:]], name
        return argv, name
    if argv:
        raise RefusedError("each line of the file of commands is one; give no COMMAND beside it")
    file = os.path.basename(values.to_word(options["each_command"])).decode(errors="replace")
    return RUN_A_LINE, name or ("commands" if file == "-" else file)


class SpecReader:
    """Reads the specs of one submission, and gathers the blobs that they name."""

    def __init__(self, state_dir: StateDir | None, **role: Any) -> None:
        """`role` has the fields that the verb sets: attached, bound and child."""
        self.blobs: dict[bytes, bytes] = {}
        self._state_dir = state_dir
        self._role = role
        self._environment = inherited()
        self._process = ProcessState.current()
        self._scripts = ScriptFinder()
        self._warnings: set[str] = set()

    def pack(self, options: Options, argv: Sequence[bytes] | None) -> tuple[bytes, list[bytes]]:
        """The packed spec of one job, and its blobs."""
        return self.pack_shared(SharedOptions(options), argv or ())

    def pack_shared(
        self, shared: SharedOptions, argv: Sequence[bytes]
    ) -> tuple[bytes, list[bytes]]:
        line = b"\0".join(argv)
        if argv and (packed := shared.by_program.get(argv[0])) and not _may_need_review(line):
            return packed
        options = shared.options
        if shared.array is None:
            shared.array = read_array(options)
            if "each_command" in options:
                text = b"\n".join(row[0] for row in shared.array.rows)
                shared.lines = Script.of("the file of commands", text, is_shell=True)
            else:
                shared.script_folder = paths.script_folder(options, shared.array)
        array, is_captured = shared.array, bool(argv and options.get("capture_script"))
        script = shared.lines or self._scripts.find(
            argv, shared.script_folder, is_captured=is_captured
        )
        traits = (
            argv[0] if is_captured else None,
            mpirun_ranks(argv, script),
            bool(array.rows) and (script.reads_index or any(fields(line, [b"index"]))),
        )
        if (request := shared.requests.get(traits)) is None:
            request = shared.requests[traits] = self._read(options, array, *traits)
        if script.text or array.indexes or _may_need_review(line):
            self._review(request, argv, script, array)
        elif argv and not runs_its_arguments(argv[0]):
            shared.by_program[argv[0]] = request.packed
        return request.packed

    def _read(
        self, options: Options, array: Array, captured: bytes | None, ranks: int, reads_index: bool
    ) -> _Request:
        options, row_options = split_row_options(options)
        found = read_fields(options) | paths.read_directory(options, array) | self._role
        if isinstance(child := found.get("child"), ChildSpec):
            found["child"] = child._replace(**read_instance_options(options))
        if array.indexes:
            found = self._array_fields(array) | found
        if row_options:
            from nestor.api._submit.row_options import read_variants

            found |= read_variants(row_options, array, lambda own: to_variant({**options, **own}))
        if captured:
            found["script"] = self._capture(captured, found["cwd"])
        environment, variables = apply_rules(self._environment, options.get("env", ()))
        spec = JobSpec(
            to_variant(options).shape,
            variables=tuple(sorted(variables.items())),
            dependencies=self.read_dependencies(options.get("dependency", ())),
            **found,
        )
        paths.drop_false_directory(environment, spec)
        environment[process_state.KEY] = self._process_state(spec, ranks).pack()
        spec = paths.examine_files(spec, array)
        own_words = [*paths.with_placeholders(spec), values.to_word(options.get("name", ""))]
        _check_formats(own_words, array)
        spec = spec._replace(
            environment=self._keep(pack_checked(environment)),
            reads_index=reads_index
            or (bool(array.rows) and any(fields(b"\0".join(own_words[:-1]), [b"index"]))),
        )
        if spec.fan_out or own_words[:-1] or "cwd" in options:
            from nestor.api._submit.advice.requests import review_spec

            self._warn(review_spec(spec, values.to_word(options.get("cwd", "")), array))
        blobs = [self.blobs[name] for name in (spec.environment, spec.items, spec.script) if name]
        return _Request(
            spec, (pack_checked(to_fields(spec)), blobs), {*environment, *variables}, set()
        )

    def _array_fields(self, array: Array) -> dict[str, Any]:
        return {
            "indexes": array.indexes,
            "items": self._keep(pack_items(array.rows)) if array.rows else None,
            "columns": array.columns,
            "max_running": array.max_running,
            "source": array.source,
        }

    def _capture(self, program: bytes, cwd: bytes) -> bytes:
        with naming(os.fsdecode(program)):
            path = os.fsdecode(os.path.join(cwd, program))
            text = read_bytes(path, limits.DESCRIPTION_FILE_BYTES).removeprefix(codecs.BOM_UTF8)
        is_from_windows = text.partition(b"\n")[0].endswith(b"\r")
        return self._keep(text.replace(b"\r\n", b"\n") if is_from_windows else text)

    def _process_state(self, spec: JobSpec, ranks: int) -> ProcessState:
        # Such a job's tasks are the ranks that its mpirun is meant to start.
        has_tasks_for_ranks = spec.once and all(
            shape.tasks > 1 and not shape.exclusive for shape, _, _ in spec.all_variants
        )
        if ranks == UNKNOWN_RANKS and has_tasks_for_ranks:
            return self._process
        return self._process._replace(mpirun_ranks=ranks)

    def _review(
        self, request: _Request, argv: Sequence[bytes], script: Script, array: Array
    ) -> None:
        from nestor.api._submit.advice.requests import review_words
        from nestor.api._submit.advice.scripts import review_script

        _check_formats(argv, array)
        if script.text and script not in request.reviewed:
            if script.is_file:
                request.reviewed.add(script)
            self._warn(review_script(script, request.spec, request.variables))
        self._warn(review_words(argv, script, request.spec, array, request.variables))

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
                self._warnings.add(message)
                warn(message)

    def _keep(self, blob: bytes) -> bytes:
        self.blobs.setdefault(name := digest(blob), blob)
        return name

    def read_dependencies(
        self, targets: Any, locate: values.Locate | None = None
    ) -> tuple[Dependency, ...]:
        found = []
        for target in values.to_list(targets):
            home = self._state_dir and self._state_dir.path
            if hasattr(target, "uri") and parse_uri(target.uri)[0].path != home:
                raise RefusedError(
                    f"job {target.id} is in another instance; depend on a job of this one"
                )
            found += values.to_dependencies(id_of(target), locate)
        return tuple(dict.fromkeys(found))


def _check_formats(words: Iterable[bytes], array: Array) -> None:
    """Refuse a format that does not suit some element's value."""
    names = array.names
    used = {each for word in words if b":" in word for each in fields(word, names) if each.format}
    for index, own in array.elements() if used else ():
        try:
            for each in used:
                formatted(own[each.name], each)
        except RefusedError as error:
            raise RefusedError(f"element {index}: {error}") from None
        if not array.rows:
            return  # one index is as good as another
