"""Text for terminals and pipes. Whatever a user wrote is shown as text, never obeyed."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence

import click

from nestor.protocol.text import printable as printable

STATE_COLOURS = {
    "running": "cyan",
    "completed": "green",
    "failed": "red",
    "timeout": "red",
    "cancelled": "yellow",
}


def say(message: str) -> None:
    print(f"nestor: {printable(message)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    import json

    print(json.dumps(value))


def print_json_list(values: Iterable[object]) -> None:
    """A JSON list with one entry a line, written as the entries come."""
    import json

    separator = "["
    for value in values:
        sys.stdout.write(separator + json.dumps(value))
        separator = ",\n "
    print("[]" if separator == "[" else "]")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns with no borders, for `awk` and `grep` as much as for the eye."""
    lines = [list(header)] if header else []
    lines += [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    is_terminal = sys.stdout.isatty()

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - _width(cell))
        if is_terminal and header and header[column] == "STATE" and cell in STATE_COLOURS:
            cell = click.style(cell, fg=STATE_COLOURS[cell])
        return cell + padding

    return "\n".join("  ".join(map(padded, line, range(len(line)))).rstrip() for line in lines)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def clock_time(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_seconds))


def tally(counts: Mapping[str, int]) -> str:
    """`2 running, 1,000 completed`."""
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
