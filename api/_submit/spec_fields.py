"""From options to the fields of a spec, as their declarations in api/options.py have it."""

from collections.abc import Mapping
from typing import Any

from nestor.api._values import values
from nestor.api._values.option_types import declared
from nestor.api.options import Changes, InstanceOptions, JobOptions, given
from nestor.protocol.formats.input_files import naming
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec, Variant

Options = Mapping[str, Any]

_DECLARED = declared(JobOptions)
# Any of these beside `nodes` asks for a part of each node.
_PART_OF_A_NODE = {"tasks", "tasks_per_node", "cores_per_task", "gpus_per_task", "gpus_per_node"}


def read_fields(options: Options, wanted: tuple[str, ...] = JobSpec._fields) -> dict[str, Any]:
    """Those of the `wanted` fields that the options set."""
    found = {}
    for name, value in options.items():
        if (option := _DECLARED.get(name)) and option.field and option.field in wanted:
            with naming(name.replace("_", " ")):
                found[option.field] = option.type.read(value)
    return found


def split_row_options(options: Options) -> tuple[Options, Options]:
    """The options that hold for every element, and the resources that placeholders give."""
    by_row = {
        name: options[name]
        for name in options.keys() & _DECLARED.keys()
        if _DECLARED[name].is_per_element
        and any("{" in text for text in values.texts(options[name]))
    }
    return {name: value for name, value in options.items() if name not in by_row}, by_row


def to_variant(options: Options) -> Variant:
    shape = to_shape(read_fields(options, Shape._fields))
    return Variant(shape, **read_fields(options, Variant._fields))


def read_changes(options: Options) -> dict[str, Any]:
    """The argument of `update` and `retry`."""
    options = given(options, Changes)
    shape = read_fields(options, Shape._fields)
    return read_fields(options) | ({"shape": shape} if shape else {})


def read_instance_options(options: Options) -> dict[str, Any]:
    return {
        name: values.to_plugin(value) if isinstance(value, str) else value
        for name, value in options.items()
        if name in InstanceOptions.__annotations__
    }


def to_shape(fields: Options) -> Shape:
    """With what the fields imply: whole nodes, and a number of tasks."""
    tasks = fields.get("nodes", 1) * fields.get("tasks_per_node", 1)
    shape = Shape(**{"tasks": tasks, **fields})
    is_whole = "nodes" in fields and not fields.keys() & _PART_OF_A_NODE
    return shape._replace(exclusive=True) if is_whole else shape
