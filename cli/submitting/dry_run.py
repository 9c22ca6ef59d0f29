"""`nestor submit --dry-run`."""

import os
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from nestor.api._submit.preview import preview
from nestor.api._submit.specs import RUN_A_LINE
from nestor.cli.terminal.display import counted, print_json_list, printable, say
from nestor.protocol.formats.quantities import format_duration, format_rate, format_size

Record = dict[str, Any]

_OPTIONS = {
    "tasks": "-n",
    "nodes": "-N",
    "tasks_per_node": "--tasks-per-node",
    "cores_per_task": "-c",
    "gpus_per_task": "-g",
    "gpus_per_node": "--gpus-per-node",
}
_SIZES = {"memory_per_node": "--mem", "memory_per_task": "--mem-per-task"}
_PATHS = {"cwd": "--cwd", "input": "--input", "output": "-o", "error": "-e"}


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
    shape = record["resources"]
    for field, value in shape.items():
        if field in _OPTIONS:
            yield from (_OPTIONS[field], f"{value:g}")
        elif field in _SIZES:
            yield from (_SIZES[field], format_size(value))
    for name, rate in shape.get("io", ()):
        yield from ("--io", f"{name}={format_rate(rate)}".removeprefix("="))
    for name, amount in shape.get("pools", ()):
        yield from ("-r", f"{name}={amount}")
    for name in shape.get("requires", ()):
        yield from ("--requires", name)
    if shape.get("exclusive"):
        yield "--exclusive"
    if record["time_limit"]:
        yield from ("-t", format_duration(record["time_limit"]))
    if record["priority"]:
        yield from ("--priority", str(record["priority"]))
    for name, value in record["env"].items():
        yield from ("--env", f"{name}={value}")
    here = os.path.join(os.getcwd(), "")
    for key, option in _PATHS.items():
        if record[key] and not (key == "error" and record[key] == record["output"]):
            yield from (option, record[key].removeprefix(here))
