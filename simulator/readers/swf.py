"""Standard Workload Format, as in the Parallel Workloads Archive.

A job is a line of 18 numbers, of which -1 means unknown. Lines that begin with `;` are the header.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.scheduler_plugins import Demand
from nestor.simulator.machines import MachineChoice
from nestor.simulator.readers.builder import LARGEST_NUMBER, TraceBuilder
from nestor.simulator.trace import Trace, TraceJob

FIELDS = (
    *("job number", "submit time", "wait time", "run time", "allocated processors", "CPU time"),
    *("used memory", "requested processors", "requested time", "requested memory", "status"),
    *("user", "group", "executable", "queue", "partition", "preceding job", "think time"),
)
_USED = (1, 3, 4, 7, 8, 10)  # the fields that are read as numbers
_USER, _EXECUTABLE = 11, 13
_PARTIAL = (2, 3, 4)  # the status of a piece of a job that also has a line for the whole
_CANCELLED = 5
_SIZE = re.compile(r"\s*;+\s*(MaxProcs|MaxNodes)\s*:\s*(\S*)", re.IGNORECASE)
NO_LIMIT = "no time limit to plan with; --predictor can stand in"

_Lines = Iterator[tuple[int, str]]


def read_swf(name: str, lines: Iterable[str], choice: MachineChoice) -> Trace:
    numbered: _Lines = enumerate(lines, start=1)
    sizes: dict[str, tuple[int, str]] = {}
    for number, line in numbered:
        if match := _SIZE.match(line):
            sizes[match[1].lower()] = number, match[2]
        elif _fields(line):
            break
    else:
        raise RefusedError("holds no job; give SWF, Batsim JSON or a state directory")
    _numbers(_fields(line), number)  # a file of another kind should not be asked for its size
    machine = choice.for_size(None) or choice.for_size(_size(sizes))
    if machine is None:
        raise RefusedError(
            f"line {number}: the jobs begin, but the header gave no size; "
            "add `; MaxProcs: N` above it, or give --cores or --machine"
        )
    builder = TraceBuilder(name, machine)
    _add_jobs(builder, chain([(number, line)], numbered))
    return builder.finish()


def _size(sizes: dict[str, tuple[int, str]]) -> int | None:
    for key in "maxprocs", "maxnodes":
        number, text = sizes.get(key, (0, ""))
        if text.isdecimal() and len(text) < 10 and int(text):
            return int(text)
        if text not in ("", "-1", "0"):
            raise RefusedError(f"line {number}: the size {text!r:.30} is not a count; correct it")
    return None


def _add_jobs(builder: TraceBuilder, lines: _Lines) -> None:
    for number, line in lines:
        if not (fields := _fields(line)):
            continue
        place = f"line {number}"
        if len(fields) < len(FIELDS) and not line.endswith("\n"):
            builder.skip("the file ends in the middle of the line", place)
            continue
        submit, run, allocated, requested, limit, status = _numbers(fields, number)
        size = requested if requested > 0 else allocated
        if status in _PARTIAL:
            builder.skip("a part of a job that has a line of its own", place)
        elif status == _CANCELLED and run <= 0:
            builder.skip("cancelled before it ran", place)
        elif size <= 0:
            builder.skip("no size", place)
        elif run < 0:
            builder.skip("no run time", place)
        elif submit < 0:
            builder.skip("no submit time", place)
        elif size % 1:
            raise RefusedError(f"{place}: {size:g} processors is not a count; correct the line")
        else:
            if limit <= 0:
                builder.note(NO_LIMIT, place)
            demand = _demand(int(size), limit, fields[_USER], fields[_EXECUTABLE])
            builder.add(TraceJob(fields[0], submit, run, demand), place)


def _fields(line: str) -> list[str]:
    return line.partition(";")[0].split()


def _numbers(fields: list[str], number: int) -> list[float]:
    if len(fields) != len(FIELDS):
        raise RefusedError(
            f"line {number}: SWF has {len(FIELDS)} fields between spaces, but this has "
            f"{len(fields)}; correct the line, or put `;` before it"
        )
    values = []
    for column in _USED:
        try:
            value = float(fields[column])
        except ValueError:
            value = LARGEST_NUMBER
        if not abs(value) < LARGEST_NUMBER:
            raise RefusedError(
                f"line {number}: the {FIELDS[column]} is {fields[column]!r:.30}; "
                "write a plain number, or -1 if it is unknown"
            )
        values.append(value)
    return values


@lru_cache(maxsize=4096)
def _demand(size: int, limit: float, user: str, executable: str) -> Demand:
    return Demand(
        Shape(size),
        limit if limit > 0 else None,
        user="" if user == "-1" else user,
        program="" if executable == "-1" else executable,
    )
