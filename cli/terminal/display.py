"""Text for terminals and pipes. Whatever a user wrote is shown as text, never obeyed."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence

import click

from nestor.api import JobStatus
from nestor.protocol.text import counted as counted
from nestor.protocol.text import printable as printable
from nestor.protocol.text import shortened as shortened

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
    columns = [_padded(cells) for cells in zip(*[header] * bool(header), *rows, strict=True)]
    if "STATE" in header and sys.stdout.isatty():
        states = columns[header.index("STATE")]
        states[:] = map(_coloured, states)
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _padded(column: Sequence[object]) -> list[str]:
    """Each distinct text is worked on once, as a long table mostly repeats itself."""
    texts = ["-" if cell is None else str(cell) for cell in column]
    shown = {text: printable(text) for text in set(texts)}
    width = max(map(_width, shown.values()))
    padded = {text: cell + " " * (width - _width(cell)) for text, cell in shown.items()}
    return [padded[text] for text in texts]


def _coloured(cell: str) -> str:
    state = cell.rstrip()
    if state not in STATE_COLOURS:
        return cell
    return click.style(state, fg=STATE_COLOURS[state]) + cell[len(state) :]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def clock_time(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_seconds))


def tally(counts: Mapping[str, int]) -> str:
    """`2 running, 1,000 completed`."""
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def describe_end(record: JobStatus) -> str:
    return "; ".join(filter(None, [tally(record.counts or {}), record.reason]))
