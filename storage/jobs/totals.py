"""How many jobs and elements are in each state, from the sums of storage/totals_schema.py."""

import sqlite3
from typing import NamedTuple

from nestor.protocol.states import STATES


class Totals(NamedTuple):
    jobs: dict[str, int]
    elements: dict[str, int]
    with_failures: int  # jobs of which an element failed or timed out
    purged: int


def read_totals(database: sqlite3.Connection) -> Totals:
    *numbers, with_failures, purged = database.execute("SELECT * FROM totals").fetchone()
    return Totals(
        dict(zip(STATES, numbers[: len(STATES)], strict=True)),
        dict(zip(STATES, numbers[len(STATES) :], strict=True)),
        with_failures,
        purged,
    )
