"""What `status --csv` prints: a line for each run, with its row beside its results."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial

from nestor.api import JobStatus, Output
from nestor.cli.following.elements import find_elements, open_session, read_output
from nestor.protocol.formats.cells import number_cell, text_cell
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.outputs import read_each, tails

_TAIL_BYTES = 16 * 2**10
_BEFORE_ROW = ("id", "name", "index", "item")
_AFTER_ROW = (
    *("state", "exit_code", "signal", "attempts", "nodes", "submitted_at", "started_at"),
    *("ended_at", "run_seconds", "cpu_seconds", "max_rss_bytes", "reason", "last_line"),
)


def print_results(jobs: Sequence[str], state: str | None, name: str | None) -> None:
    session = open_session()
    records = find_elements(session, jobs, state, name)
    columns = list(dict.fromkeys(column for record in records for column in record.row or ()))
    read = partial(read_output, session, last_bytes=_TAIL_BYTES)
    outputs = read_each(read, (record.id for record in records if record.started_at))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*_BEFORE_ROW, *_headings(columns), *_AFTER_ROW])
    for record in records:
        last_line = _last_line(next(outputs)) if record.started_at else ""
        writer.writerow([*_cells(record, columns), text_cell(last_line)])


def _headings(columns: list[str]) -> Iterator[str]:
    """Our own columns keep their names, so that a script can rely on them."""
    taken = {*_BEFORE_ROW, *_AFTER_ROW}
    theirs = [text_cell(column) for column in columns]
    reserved = set(theirs)
    for wanted in theirs:
        heading = wanted
        while heading in taken or (heading != wanted and heading in reserved):
            heading = f"row_{heading}"
        taken.add(heading)
        yield heading


def _cells(record: JobStatus, columns: list[str]) -> list[object]:
    """The csv module leaves the cell of None empty."""
    row, start, end = record.row or {}, record.started_at, record.ended_at
    run_seconds = max(end - start, 0) if start and end else None
    return [
        *(record.id, text_cell(record.name), record.index),
        None if row else text_cell(record.item or ""),
        *(text_cell(row.get(column, "")) for column in columns),
        *(record.state, record.exit_code, record.signal, record.attempts),
        _nodes_cell(tuple(record.nodes)),
        *map(number_cell, (record.submitted_at, start, end, run_seconds, record.cpu_seconds)),
        *(record.max_rss_bytes, text_cell(record.reason or "")),
    ]


@lru_cache(1024)
def _nodes_cell(nodes: tuple[str, ...]) -> str:
    return text_cell(compress(nodes))


def _last_line(pieces: Iterable[Output]) -> str:
    """The last one that is not blank. A carriage return ends a line too, as in a progress bar."""
    tail = tails(pieces, _TAIL_BYTES)["stdout"]
    lines = tail.splitlines()
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        return ""
    is_cut = len(lines) == 1 and len(tail) == _TAIL_BYTES
    return "…" * is_cut + lines[-1].decode(errors="surrogateescape")
