"""From a job's options to its spec. The leader checks the values; this only reads their forms."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from nestor.api import values
from nestor.api.connection import pack_checked
from nestor.api.environment import apply_rules, inherited
from nestor.api.options import Changes, InstanceOptions, given, id_of
from nestor.protocol import limits
from nestor.protocol.arrays import pack_items
from nestor.protocol.errors import RefusedError
from nestor.protocol.input_files import naming, read_bytes
from nestor.protocol.shape import Shape
from nestor.protocol.spec import ChildSpec, Dependency, JobSpec, digest, to_fields
from nestor.protocol.state_dir import StateDir, parse_uri

Options = Mapping[str, Any]
Fields = dict[str, tuple[str, Callable[[Any], Any]]]  # by option: its field, and how it is read


def _count(value: Any) -> int:
    if not hasattr(value, "__index__") or abs(value) >= 2**63:
        raise RefusedError(f"{value!r:.60} is not a count; give a whole number")
    return int(value)


_SHAPE_FIELDS: Fields = {
    "nodes": ("nodes", _count),
    "tasks": ("tasks", _count),
    "tasks_per_node": ("tasks_per_node", _count),
    "cores_per_task": ("cores_per_task", _count),
    "gpus_per_task": ("gpus_per_task", lambda share: share),
    "gpus_per_node": ("gpus_per_node", _count),
    "mem": ("memory_per_node", values.to_size),
    "mem_per_task": ("memory_per_task", values.to_size),
    "io": ("io", lambda rates: values.to_pairs(rates, values.to_rate, unnamed=True)),
    "resources": ("pools", lambda amounts: values.to_pairs(amounts, values.to_amount)),
    "exclusive": ("exclusive", bool),
    "requires": ("requires", lambda names: tuple(sorted(_split_commas(names)))),
}
_SPEC_FIELDS: Fields = {
    "time_limit": ("time_limit", values.to_time_limit),
    "priority": ("priority", _count),
    "max_running": ("max_running", _count),
    "max_failures": ("max_failures", _count),
    "fan_out": ("fan_out", values.to_levels),
    "retries": ("retries", _count),
    "begin": ("begin", values.to_moment),
    "deadline": ("deadline", values.to_moment),
    "signal": ("warning", values.to_warning),
    "preemptible": ("preemptible", bool),
    "hold": ("held", bool),
    "once": ("once", bool),
    "input": ("input", values.to_word),
    "output": ("output", values.to_word),
    "error": ("error", values.to_word),
}
# Any of these beside `nodes` asks for a part of each node.
_PART_OF_A_NODE = {"tasks", "tasks_per_node", "cores_per_task", "gpus_per_task", "gpus_per_node"}
_ARRAY_SOURCES = ("array", "each_line", "each_row", "items")


def read_changes(options: Options) -> dict[str, Any]:
    """The argument of `update` and `retry`."""
    options = given(options, Changes)
    shape = _read(options, _SHAPE_FIELDS)
    return _read(options, _SPEC_FIELDS) | ({"shape": shape} if shape else {})


def read_instance_options(options: Options) -> dict[str, Any]:
    return {
        name: values.to_plugin(value) if isinstance(value, str) else value
        for name, value in options.items()
        if name in InstanceOptions.__annotations__
    }


def _read(options: Options, fields: Fields) -> dict[str, Any]:
    found = {}
    for option in options.keys() & fields.keys():
        field, convert = fields[option]
        with naming(option.replace("_", " ")):
            found[field] = convert(options[option])
    return found


def _split_commas(names: Any) -> set[str]:
    return {name.strip() for text in values.to_list(names) for name in str(text).split(",")}


def to_shape(fields: Options) -> Shape:
    """With what the fields imply: whole nodes, and a number of tasks."""
    tasks = fields.get("nodes", 1) * fields.get("tasks_per_node", 1)
    shape = Shape(**{"tasks": tasks, **fields})
    is_whole = "nodes" in fields and not fields.keys() & _PART_OF_A_NODE
    return shape._replace(exclusive=True) if is_whole else shape


def _read_rows(source: str, value: Any) -> tuple[list[str], list[list[bytes]]]:
    from nestor.protocol.tables import read_lines, read_rows

    if source == "each_row":
        return read_rows(value)
    if source == "each_line":
        return [], [[line] for line in read_lines(value)]
    if isinstance(value, str | bytes) or not (items := list(value)):
        raise RefusedError("there are no items; give a list with one for each element")
    if not isinstance(items[0], Mapping):
        return [], [[values.to_word(item)] for item in items]
    columns = list(items[0])
    if not columns or any(not isinstance(i, Mapping) or i.keys() != set(columns) for i in items):
        raise RefusedError("the items do not all have the same keys; give each every column")
    return columns, [[values.to_word(item[column]) for column in columns] for item in items]


class SpecReader:
    """Reads the specs of one submission, and gathers the blobs that they name."""

    def __init__(self, state_dir: StateDir, **role: Any) -> None:
        """`role` has the fields that the verb sets: attached, bound and child."""
        self.blobs: dict[bytes, bytes] = {}
        self._state_dir = state_dir
        self._role = role
        self._environment = inherited()

    def read(self, options: Options, program: bytes | None) -> JobSpec:
        environment, variables = apply_rules(self._environment, options.get("env", ()))
        try:
            cwd = os.path.abspath(values.to_word(options.get("cwd", ".")))
        except FileNotFoundError:
            raise RefusedError("the current directory is gone; change to another") from None
        fields = self._read_array(options) | _read(options, _SPEC_FIELDS) | self._role
        if isinstance(child := fields.get("child"), ChildSpec):
            fields["child"] = child._replace(**read_instance_options(options))
        if options.get("capture_script") and program:
            with naming(os.fsdecode(program)):
                path = os.fsdecode(os.path.join(cwd, program))
                fields["script"] = self._keep(read_bytes(path, limits.DESCRIPTION_FILE_BYTES))
        return JobSpec(
            to_shape(_read(options, _SHAPE_FIELDS)),
            cwd,
            self._keep(pack_checked(environment)),
            tuple(sorted(variables.items())),
            dependencies=self.read_dependencies(options.get("dependency", ())),
            **fields,
        )

    def pack(self, options: Options, program: bytes | None) -> tuple[bytes, list[bytes]]:
        """The packed spec, and its blobs."""
        spec = self.read(options, program)
        names = (spec.environment, spec.items, spec.script)
        return pack_checked(to_fields(spec)), [self.blobs[name] for name in names if name]

    def _keep(self, blob: bytes) -> bytes:
        self.blobs.setdefault(name := digest(blob), blob)
        return name

    def _read_array(self, options: Options) -> dict[str, Any]:
        sources = [source for source in _ARRAY_SOURCES if source in options]
        if len(sources) > 1:
            both = " and ".join(source.replace("_", "-") for source in sources)
            raise RefusedError(f"{both} each make an array; give only one")
        if not sources:
            return {}
        if sources == ["array"]:
            indexes, max_running = values.to_indexes(options["array"])
            return {"indexes": indexes, "max_running": max_running}
        columns, rows = _read_rows(sources[0], options[sources[0]])
        items = self._keep(pack_items(rows))
        return {"indexes": ((1, len(rows), 1),), "items": items, "columns": tuple(columns)}

    def read_dependencies(
        self, targets: Any, locate: values.Locate | None = None
    ) -> tuple[Dependency, ...]:
        found = []
        for target in values.to_list(targets):
            if hasattr(target, "uri") and parse_uri(target.uri)[0].path != self._state_dir.path:
                raise RefusedError(
                    f"job {target.id} is in another instance; depend on a job of this one"
                )
            found += values.to_dependencies(id_of(target), locate)
        return tuple(dict.fromkeys(found))
