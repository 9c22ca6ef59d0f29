"""Finding the job that a submit repeats, be it purged or not."""

import sqlite3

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


def job_with_key(database: sqlite3.Connection, key: str) -> tuple[int, bytes | None] | None:
    """Its id and its fingerprint."""
    found: tuple[int, bytes | None] | None = database.execute(_BY_KEY, (key,)).fetchone()
    return found


def claim_earlier(
    database: sqlite3.Connection, fingerprint: bytes | None, run: int, bound: bool
) -> int | None:
    """The first equal job of an earlier run of COMMAND that this run has not matched yet."""
    while row := database.execute(_EARLIER, (fingerprint, run)).fetchone():
        table, job, state, _ = row
        cut_off_with_client = bound and state == "cancelled"
        claim = None if cut_off_with_client else run
        database.execute(f"UPDATE {table} SET command_run = ? WHERE id = ?", (claim, job))
        if claim:
            return int(job)
    return None
