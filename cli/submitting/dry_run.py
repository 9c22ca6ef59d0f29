"""`nestor submit --dry-run`."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nestor.api._submit.preview import preview
from nestor.api._submit.specs import RUN_A_LINE
from nestor.api._values.option_types import (
    AMOUNTS,
    DURATION,
    NUMBER,
    RATES,
    SIZE,
    SWITCH,
    ValueType,
    declared,
)
from nestor.api.options import JobOptions
from nestor.cli.terminal.display import counted, print_json_list, printable, say
from nestor.protocol.formats.quantities import format_duration, format_rate, format_size

Record = dict[str, Any]

# By the key that an option has in a record: its field of the spec, or else its name.
_OPTIONS = {option.field or name: option for name, option in declared(JobOptions).items()}
_FORMATS: dict[ValueType, Callable[[Any], str]] = {
    NUMBER: "{:g}".format,
    SIZE: format_size,
    DURATION: format_duration,
    RATES: lambda pair: f"{pair[0]}={format_rate(pair[1])}".removeprefix("="),
    AMOUNTS: lambda pair: f"{pair[0]}={pair[1]}",
}


def preview_job(request: dict[str, Any]) -> Iterator[Record]:
    return preview(request.pop("command"), request)


def show(records: Iterable[Record], *, as_json: bool) -> None:
    if as_json:
        print_json_list(records)
        return
    count = 0
    for record in records:
        label = record["name"] + ("" if record["index"] is None else f"[{record['index']}]")
        print(printable(f"{label}: {_command(record['command'])}"))
        print("   ", printable(shlex.join(_options(record))))
        count += 1
    say(f"{counted(count, 'run')} would be queued; nothing was submitted")


def _command(words: list[str]) -> str:
    is_a_line = list(map(os.fsencode, words[:-1])) == RUN_A_LINE[:-1]
    return words[-1] if is_a_line else shlex.join(words)


def _options(record: Record) -> Iterator[str]:
    """As one would type them."""
    limits = {key: record[key] for key in ("time_limit", "priority") if record[key]}
    for key, value in (record["resources"] | limits).items():
        yield from _words(key, value)
    for name, value in record["env"].items():
        yield from ("--env", f"{name}={value}")
    here = os.path.join(os.getcwd(), "")
    for key in "cwd", "input", "output", "error":
        if record[key] and not (key == "error" and record[key] == record["output"]):
            yield from _words(key, record[key].removeprefix(here))


def _words(key: str, value: Any) -> list[str]:
    option = _OPTIONS[key]
    flag = option.flags[0]
    if option.type is SWITCH:
        return [flag]
    show = _FORMATS.get(option.type, str)
    items = value if option.type.form == "list" else [value]
    return [word for item in items for word in (flag, show(item))]
