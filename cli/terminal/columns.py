"""Rows of styled cells, aligned within a width. A plain string is always taken as text.

rich's `Table` takes three times the instructions for a frame, and narrows the widest column first.
That is the last one here, whose progress or reason matters most.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.text import Text

from nestor.cli.terminal.display import printable

Cell = str | Text
Row = Sequence[Cell]  # an empty one is a blank line

_GAP = Text("  ")


class Column(NamedTuple):
    least: int | None = None  # None: it is never cut
    most: int = 1000
    right: bool = False
    dropped_below: int = 0  # this width of the whole


def lay_out(columns: Sequence[Column], rows: Sequence[Row], width: int) -> list[Text]:
    """Where the rows are too wide, the last column keeps half the width and the widest give way."""
    kept = [at for at, column in enumerate(columns) if width >= column.dropped_below]
    columns = [columns[at] for at in kept]
    lines = [[_text(row[at]) for at in kept] if row else [] for row in rows]
    widths = [
        min(column.most, max((line[at].cell_len for line in lines if line), default=0))
        for at, column in enumerate(columns)
    ]
    room = width - len(_GAP) * (len(columns) - 1)
    while sum(widths[:-1]) + min(widths[-1], width // 2) > room:
        slack = [
            size - (column.least or size) for size, column in zip(widths, columns, strict=True)
        ]
        if max(slack[:-1]) <= 0:
            break
        widths[slack.index(max(slack[:-1]))] -= 1
    widths[-1] = max(room - sum(widths[:-1]), 1)
    return [_join(line, columns, widths) for line in lines]


def _text(cell: Cell) -> Text:
    return cell.copy() if isinstance(cell, Text) else Text(printable(cell))


def _join(cells: Sequence[Text], columns: Sequence[Column], widths: Sequence[int]) -> Text:
    for cell, column, width in zip(cells, columns, widths, strict=False):
        cell.truncate(max(width, 1), overflow="ellipsis")
        cell.align("right" if column.right else "left", width)
    line = _GAP.join(cells)
    line.rstrip()
    return line


def bar(parts: Iterable[tuple[float, str]], width: int) -> Text:
    """Shares of the whole, each in its colour. One that is not zero shows, if there is room."""
    text, total = Text(), 0.0
    for share, colour in parts:
        total += share
        cells = max(int(total * width + 1e-9) - len(text), share > 0)
        text.append("━" * min(cells, width - len(text)), colour)
    return text.append("─" * (width - len(text)), "bright_black")
