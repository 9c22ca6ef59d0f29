"""Writing many rows in few statements."""

import sqlite3
from collections.abc import Sequence
from itertools import chain
from typing import Any

_ROWS_A_STATEMENT = (32, 4, 1)


def insert(database: sqlite3.Connection, statement: str, rows: list[Any]) -> None:
    """Insert several rows a step, since each step costs this thread a wait for the GIL.

    A few sizes keep the statements of all tables in SQLite's cache.
    """
    done = 0
    for count in _ROWS_A_STATEMENT:
        if len(rows) - done >= count:
            values = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
            while len(rows) - done >= count:
                cells = [cell for row in rows[done : done + count] for cell in row]
                database.execute(f"{statement} VALUES {values}", cells)
                done += count


def replace(database: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """In the fewest steps, for the narrow tables of the store, where a client awaits each."""
    for start in range(0, len(rows), most := _ROWS_A_STATEMENT[0]):
        some = rows[start : start + most]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        database.execute(f"REPLACE INTO {table} VALUES {marks}", [*chain.from_iterable(some)])
