"""Which field of a spec each option sets, and how its value is read."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from nestor.api._submit import values
from nestor.api.options import Changes, InstanceOptions, given
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.shape import Shape
from nestor.protocol.spec import Variant

Options = Mapping[str, Any]
Fields = dict[str, tuple[str, Callable[[Any], Any]]]  # by option: its field, and how it is read


def _count(value: Any) -> int:
    if isinstance(value, str) and (whole := re.fullmatch(r"([+-]?[0-9]{1,19})(?:\.0*)?", value)):
        value = int(whole[1])  # a row's cell, where a column with a gap has become 4.0
    if not hasattr(value, "__index__") or abs(value) >= 2**63:
        raise RefusedError(f"{value!r:.60} is not a count; give a whole number")
    return int(value)


def _share(value: Any) -> float:
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        raise RefusedError(f"{value!r:.60} is not a number; give one like 2 or 0.5") from None


def _appends(mode: Any) -> bool:
    if mode not in ("append", "truncate"):
        raise RefusedError(f"{mode!r:.60} is not a mode; choose append or truncate")
    return bool(mode == "append")


_SHAPE_FIELDS: Fields = {
    "nodes": ("nodes", _count),
    "tasks": ("tasks", _count),
    "tasks_per_node": ("tasks_per_node", _count),
    "cores_per_task": ("cores_per_task", _count),
    "gpus_per_task": ("gpus_per_task", _share),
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
    "input": ("input", values.to_path),
    "output": ("output", values.to_path),
    "error": ("error", values.to_path),
    "open_mode": ("append", _appends),
}
# Any of these beside `nodes` asks for a part of each node.
_PART_OF_A_NODE = {"tasks", "tasks_per_node", "cores_per_task", "gpus_per_task", "gpus_per_node"}
_FROM_A_ROW = {*_SHAPE_FIELDS, "time_limit", "priority"}


def read_fields(options: Options) -> dict[str, Any]:
    """Those of the spec itself, and not of its shape."""
    return _read(options, _SPEC_FIELDS)


def split_row_options(options: Options) -> tuple[Options, Options]:
    """The options that hold for every element, and the resources that placeholders give."""
    by_row = {
        name: options[name]
        for name in options.keys() & _FROM_A_ROW
        if any("{" in text for text in values.texts(options[name]))
    }
    return {name: value for name, value in options.items() if name not in by_row}, by_row


def to_variant(options: Options) -> Variant:
    own = _read(options, {name: _SPEC_FIELDS[name] for name in ("time_limit", "priority")})
    return Variant(to_shape(_read(options, _SHAPE_FIELDS)), **own)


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
