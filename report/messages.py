"""The line of a failed run's output that says what went wrong.

It is seldom the last one: MPI, R and LAMMPS all go on after an error, in words that are the same
for every error. Such stock lines are passed over.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from nestor.protocol.text import shortened

_LAST_LINES, _LINE_CHARACTERS = 300, 1000  # that are looked at
_QUOTED_LINES, _QUOTED_LINES_AFTER, _QUOTED_LINE_CHARACTERS = 7, 4, 300
_ERROR_WITHIN_LINES = 8  # of the end; the program has outlived any earlier one
_EXCEPTION_WITHIN_LINES = 40  # its text may have many

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_RANK_PREFIX = re.compile(r"^(?:\[[\w.-]+:\d+\] ?|\[rank\d+\]: ?)+", re.MULTILINE)
# Up to the rule that closes it. These and the rules are not even quoted.
_LAUNCHER_PARAGRAPH = re.compile(
    r"^(?:MPI_ABORT was invoked|Primary job +terminated|\w+ detected that one or more process"
    r"|\w+ has exited due to process rank|For more information and tips).*?(?=^-{20}|\Z)",
    re.MULTILINE | re.DOTALL,
)
_UNQUOTED_LINE = re.compile(r"[-=*#\s]*$|\d+ more process(?:es)? ha|Set MCA parameter")
_STOCK_LINE = re.compile(
    r"Last (?:command|input line):|For more information see|Total wall time"  # LAMMPS
    r"|Execution halted|Calls: "  # R
    r"|Backtrace|Error termination|\s*#\d+ +0x|.*\[0x[0-9a-f]+\]$|Extension modules:"  # stacks
    r"|\*\*\* .* (?:signal|message) \*\*\*$|Signal code:|Failing at address:"  # Open MPI
    r"|.*called MPI_Abort|=   [A-Z]|YOUR APPLICATION|This typically|Please see the FAQ"  # MPICH
    r"|srun: |(?:real|user|sys)\t"
)
_ERROR = re.compile(
    r"\b(?:ERROR|FATAL|Fatal|Assertion)\b|^\s*Error\b(?!\s*[:=]\s*[-+.\d e]+$)"
    r"|\w(?:Error|Exception):|\b(?:[Ee]rror|fatal|panic):(?!\s*[-+]?\.?\d)|what\(\):"
    r"|^Signal: |received signal|Segmentation fault|[Oo]ut of memory"
)
# What a caller says of its program's failure: an error, but one that tells nothing apart.
_SECOND_HAND = re.compile(r"CalledProcessError|^g?make\S*: \*\*\*|noticed that process rank")
_WARNING = re.compile(r"Warning\b|\bWARN|\bwarn")


class Ending(NamedTuple):
    message: str | None
    quote: str | None  # the lines around it, or else the last ones


def read_ending(tails: Mapping[str, bytes], *, was_killed: bool) -> Ending:
    """A run that was killed may stop at any line, so only an error counts as its message."""
    streams = [lines for name in ("stderr", "stdout") if (lines := _lines(tails[name]))]
    for find in [_last_error] if was_killed else [_last_error, _last_statement]:
        for lines in streams:
            if (place := find(lines)) is not None:
                return Ending(_message(lines, place), _quote(lines, place))
    return Ending(None, _quote(streams[0], len(streams[0])) if streams else None)


def _lines(tail: bytes) -> list[str]:
    text = _RANK_PREFIX.sub("", COLOUR_CODE.sub("", tail.decode(errors="replace")))
    lines = _LAUNCHER_PARAGRAPH.sub("", text).splitlines()[-_LAST_LINES:]
    return [line[:_LINE_CHARACTERS].rstrip() for line in lines if not _UNQUOTED_LINE.match(line)]


def _own_places(lines: list[str]) -> Iterator[int]:
    """From the end, the lines that may differ with the error. R lists its warnings below it."""
    end = len(lines)
    for place, line in enumerate(lines):
        if line.startswith("In addition: Warning"):
            end = place
        elif line.startswith("Error"):
            end = len(lines)
    return (place for place in reversed(range(end)) if not _STOCK_LINE.match(lines[place]))


def _last_error(lines: list[str]) -> int | None:
    for age, place in enumerate(islice(_own_places(lines), _EXCEPTION_WITHIN_LINES)):
        line = lines[place]
        is_error = age < _ERROR_WITHIN_LINES and _ERROR.search(line) and not _WARNING.search(line)
        if (is_error or _ends_traceback(lines, place)) and not _SECOND_HAND.search(line):
            return place
    return None


def _ends_traceback(lines: list[str], place: int) -> bool:
    """Python names the exception in the first line after the frames that is not indented."""
    if lines[place].startswith(" "):
        return False
    while place and lines[place := place - 1].startswith(" "):
        if lines[place].startswith('  File "'):
            return True
    return False


def _last_statement(lines: list[str]) -> int | None:
    """The last line that is no warning, nor the line of source that Python shows below one."""
    for place in _own_places(lines):
        first = place - 1 if place and lines[place].startswith("  ") else place
        if not any(map(_WARNING.search, lines[first : place + 1])):
            return place
    return None


def _message(lines: list[str], place: int) -> str:
    length = 2 if lines[place].endswith(":") else 1  # R and GROMACS go on in the next line
    return " ".join(" ".join(lines[place : place + length]).split())


def _quote(lines: list[str], place: int) -> str:
    quoted = lines[: place + 1 + _QUOTED_LINES_AFTER][-_QUOTED_LINES:]
    return "\n".join(shortened(line, _QUOTED_LINE_CHARACTERS) for line in quoted)
