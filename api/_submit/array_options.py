"""The options that make a job an array: a range, the lines or rows of a file, or a list."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nestor.api._values import values
from nestor.protocol.arrays import Indexes, Ranges, as_ranges
from nestor.protocol.errors import RefusedError
from nestor.protocol.placeholders import element_values
from nestor.protocol.wire import pack

SOURCES = ("each_line", "each_row", "each_command", "items")


class Array(NamedTuple):
    indexes: Ranges = ()  # empty for a job that is no array
    rows: Sequence[Sequence[bytes]] = ()
    columns: tuple[str, ...] = ()
    max_running: int | None = None
    source: bytes | None = None

    @property
    def names(self) -> list[bytes]:
        """Of the placeholders that differ from element to element."""
        return [b"index", b"item", *map(os.fsencode, self.columns)] if self.indexes else []

    def elements(self) -> Iterator[tuple[int, dict[bytes, bytes]]]:
        """Each one's index, and what its placeholders stand for."""
        for position, index in enumerate(Indexes(self.indexes)):
            row = self.rows[position] if self.rows else ()
            yield index, element_values(index, self.columns, row)


def read_array(options: Mapping[str, Any]) -> Array:
    sources = [source for source in SOURCES if source in options]
    if len(sources) > 1:
        both = " and ".join(
            source.replace("each_command", "commands").replace("_", "-") for source in sources
        )
        raise RefusedError(f"{both} each make an array; give only one")
    chosen, max_running = values.to_indexes(options["array"]) if "array" in options else ((), None)
    if not sources:
        return Array(chosen, max_running=max_running)
    (source,), path = sources, None
    if source == "items":
        columns, rows = _read_items(options[source])
    else:
        path = os.fsdecode(values.to_path(options[source]))
        columns, rows = _read_file(source, path)
    if chosen:
        rows = _select(rows, chosen)
    # A pipe's name says nothing about its content, and differs from run to run.
    is_named = path and path != "-" and os.path.isfile(path) and not path.startswith("/dev/")
    origin = pack((os.fsencode(os.path.abspath(path or "")), chosen)) if is_named else None
    is_gapless = next(reversed(rows)) == len(rows)
    indexes = ((1, len(rows), 1),) if is_gapless else as_ranges(rows)
    return Array(indexes, list(rows.values()), tuple(columns), max_running, origin)


def _read_file(source: str, path: str) -> tuple[list[str], dict[int, list[bytes]]]:
    """The columns, and the rows by index."""
    from nestor.protocol.formats import tables

    if source == "each_command":
        return [], {number: [line] for number, line in tables.read_commands(path).items()}
    if source == "each_line":
        return [], {number: [line] for number, line in enumerate(tables.read_lines(path), 1)}
    columns, rows = tables.read_rows(path)
    return columns, dict(enumerate(rows, 1))


def _read_items(value: Any) -> tuple[list[str], dict[int, list[bytes]]]:
    if isinstance(value, str | bytes) or not (items := list(value)):
        raise RefusedError("there are no items; give a list with one for each element")
    if not isinstance(items[0], Mapping):
        return [], {number: [values.to_word(item)] for number, item in enumerate(items, 1)}
    columns = list(items[0])
    if not columns or any(not isinstance(i, Mapping) or i.keys() != set(columns) for i in items):
        raise RefusedError("the items do not all have the same keys; give each every column")
    if not all(isinstance(column, str) for column in columns):
        raise RefusedError("the keys of an item name its placeholders; give text for each")
    rows = ([values.to_word(item[column]) for column in columns] for item in items)
    return columns, dict(enumerate(rows, 1))


def _select(rows: dict[int, list[bytes]], chosen: Ranges) -> dict[int, list[bytes]]:
    """A range may span comments, but an index that is named on its own has to be there."""
    wanted, highest = Indexes(chosen), next(reversed(rows))
    for first, last, step in chosen:
        end = last - (last - first) % step
        if first < 1 or end > highest:
            raise RefusedError(
                f"the array names index {end if first else first}, but those of its lines or rows "
                f"go from 1 to {highest}; choose among them"
            )
        if first == end and first not in rows:
            raise RefusedError(f"line {first} holds no command; choose another")
    selected = {index: row for index, row in rows.items() if wanted.position(index) is not None}
    if not selected:
        raise RefusedError("the array names no line that holds a command; choose others")
    return selected
