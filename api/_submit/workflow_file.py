"""A workflow as TOML: `[defaults]`, and a table `[jobs.NAME]` for each job.

Values mean what they would on the command line. Where TOML's own types would change that, as by
making 3.1 of `3.10` or True of `"false"`, the value is kept as typed or refused.
"""

import datetime
from difflib import get_close_matches
from typing import Any

from nestor.api._values.option_types import ValueType, declared
from nestor.api.options import FilePath, WorkflowOptions
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.formats.parsing import read_toml
from nestor.protocol.notices import warn

Table = dict[str, Any]

_SECTIONS = ("defaults", "jobs")
_TYPES = {name: option.type for name, option in declared(WorkflowOptions).items()}
_DEEPEST_VALUE = 2  # `items`: a list of tables


class _Decimal(str):
    """A number with a point, as it was typed."""


def read_tables(path: FilePath) -> tuple[Table, dict[str, Table]]:
    """The defaults, and each job's command and options, as the Python interface takes them."""
    document = read_toml(path, parse_float=_Decimal)
    for key in document:
        if key not in _SECTIONS:
            meant = get_close_matches(key.lower(), _SECTIONS, n=1)
            hint = f"did you mean {meant[0]}?" if meant else "use [defaults] and [jobs.NAME]"
            raise RefusedError(f"unknown key {key!r:.60}; {hint}")
    if not (isinstance(jobs := document.get("jobs"), dict) and jobs):
        raise RefusedError("has no table [jobs.NAME]; write one for each job, with its command")
    with naming("defaults"):
        defaults = _options(document.get("defaults", {}))
    for name, table in jobs.items():
        with naming(f"job {name:.60}"):
            jobs[name] = _options(table)
    return defaults, jobs


def _options(table: object) -> Table:
    if not isinstance(table, dict):
        raise RefusedError("is not a table; write [defaults] or [jobs.NAME], and options under it")
    options: Table = {}
    for key, value in table.items():
        is_file_of_commands = key == "commands" and isinstance(value, str)  # as the flag has it
        if (option := "each_command" if is_file_of_commands else key.replace("-", "_")) in options:
            raise RefusedError(f"{option} is given twice; give it once")
        if isinstance(value, dict) and "command" in value and option != "env":
            raise RefusedError('a name with a dot needs quotes; write one like [jobs."a.b"]')
        with naming(f"{key:.60}"):
            options[option] = _value(option, value)
    return options


def _value(option: str, value: Any) -> Any:
    expected = _TYPES.get(option, ValueType("word"))
    if expected.form == "switch":
        if not isinstance(value, bool):
            raise RefusedError(f"{value!r:.60} is no switch; write true or false, without quotes")
        return value
    # Python takes a bare number for seconds or bytes, the command line for minutes or a mistake.
    if expected.with_unit and isinstance(value, int | _Decimal):
        raise RefusedError(f"{value} has no unit; write one like {expected.with_unit}")
    if expected.form == "text" and not isinstance(value, str):
        raise RefusedError(f"{value!r:.60} is not text; put it in quotes")
    if option in ("command", "items") and not isinstance(value, list | str):
        raise RefusedError(f'{value!r:.60} is not a list; write one like ["a", "b"]')
    if option == "array" and type(value) is int and value > 1:
        warn(f'array = {value} means 1 to {value}; write "1-{value}", or "{value}" for that index')
    if expected.form == "number" and isinstance(value, _Decimal):
        return float(value)
    return _as_typed(value, _DEEPEST_VALUE)


def _as_typed(value: Any, depth: int) -> Any:
    if isinstance(value, list | dict) and not depth:
        raise RefusedError("is nested too deeply; write a value, a list or a table")
    match value:
        case list():
            return [_as_typed(each, depth - 1) for each in value]
        case dict():
            return {key: _as_typed(each, depth - 1) for key, each in value.items()}
        case bool():
            word = str(value).lower()
            raise RefusedError(f'takes no switch; write "{word}" if the word is meant')
        case datetime.date() | datetime.time():
            return value.isoformat()
        case _Decimal():
            return str(value)
    return value
