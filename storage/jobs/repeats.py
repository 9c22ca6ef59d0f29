"""Finding the job that a submit repeats, be it purged or not."""

import sqlite3
from typing import NamedTuple

_TABLES = ("jobs", "tombstones")
_BY_KEY = " UNION ALL ".join(f"SELECT id, fingerprint FROM {t} WHERE key = ?1" for t in _TABLES)
# The latest run first: it has matched the first jobs of those before it.
_EARLIER = "{} ORDER BY command_run DESC, id LIMIT 1".format(
    " UNION ALL ".join(
        f"SELECT * FROM (SELECT '{table}', id, state, command_run FROM {table}"
        " WHERE fingerprint = ?1 AND command_run = ("
        f" SELECT max(command_run) FROM {table} WHERE fingerprint = ?1 AND command_run < ?2)"
        " ORDER BY id LIMIT 1)"
        for table in _TABLES
    )
)


class Earlier(NamedTuple):
    table: str
    job: int
    state: str
    run: int  # of COMMAND, the last that submitted it

    @property
    def is_purged(self) -> bool:
        return self.table != "jobs"


def job_with_key(database: sqlite3.Connection, key: str) -> tuple[int, bytes | None] | None:
    """Its id and its fingerprint."""
    found: tuple[int, bytes | None] | None = database.execute(_BY_KEY, (key,)).fetchone()
    return found


def find_earlier(
    database: sqlite3.Connection, fingerprint: bytes | None, run: int
) -> Earlier | None:
    """The first equal job of an earlier run of COMMAND that this run has not matched yet."""
    row = database.execute(_EARLIER, (fingerprint, run)).fetchone()
    return Earlier._make(row) if row else None


def claim(database: sqlite3.Connection, earlier: Earlier, run: int | None) -> None:
    """Give the job to a run. With None, no run will match it again."""
    database.execute(f"UPDATE {earlier.table} SET command_run = ? WHERE id = ?", (run, earlier.job))
