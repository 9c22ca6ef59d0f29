"""Reading the store from the database, a bounded page at a time."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import Any, TypeVar

from nestor.kvs.keys import ABSENT, PAGE_BYTES, PLACE_BITS, end_of, weight
from nestor.protocol import operations
from nestor.protocol.errors import CompactedError, RefusedError
from nestor.protocol.replies import ChangesPage, ItemsPage, NamesPage
from nestor.protocol.requests import Servers
from nestor.protocol.store import Stored

_NAMES_A_PAGE = 2000
_WITHIN = "(key = :directory OR key > :low AND key < :high) AND substr(key, 1, 1) != '.'"

Row = TypeVar("Row", bound=tuple[Any, ...])


def head(database: sqlite3.Connection) -> tuple[int, int]:
    """The latest version, and the size of all changes so far."""
    query = "SELECT position, total_bytes FROM changes ORDER BY position DESC LIMIT 1"
    position, total_bytes = database.execute(query).fetchone() or (0, 0)
    return position >> PLACE_BITS, total_bytes


def version(database: sqlite3.Connection) -> int:
    return head(database)[0]


def get(database: sqlite3.Connection, key: str) -> Stored:
    query = "SELECT version, value FROM entries WHERE key = ?"
    return database.execute(query, (key,)).fetchone() or ABSENT


def stats(database: sqlite3.Connection) -> dict[str, int]:
    query = "SELECT count(*), total(length(value)) FROM entries WHERE substr(key, 1, 1) != '.'"
    keys, size_bytes = database.execute(query).fetchone()
    return {"keys": keys, "bytes": int(size_bytes), "requests": 0}


def get_some(database: sqlite3.Connection, keys: Iterable[str]) -> list[tuple[str, int, Any]]:
    return _page((key, *get(database, key)) for key in keys)[0]


def bounds(directory: str) -> tuple[str, str]:
    """Between which all the keys below a directory sort."""
    return (f"{directory}.", f"{directory}/") if directory else ("", "\U0010ffff")


def names(database: sqlite3.Connection, directory: str, start: str = "") -> NamesPage:
    """The keys directly in a directory, and its directories with a dot at the end."""
    low, high = bounds(directory)
    query = "SELECT key FROM entries WHERE key >= ? AND key < ? ORDER BY key LIMIT 1"
    found: list[str] = []
    start = max(start, low)
    while row := database.execute(query, (start, high)).fetchone():
        if len(found) == _NAMES_A_PAGE:
            return {"names": found, "next": start}
        name, dot, _ = row[0][len(low) :].partition(".")
        start = low + name + ("/" if dot else "\x01")  # past all that lies below it
        if name:
            found.append(low + name + dot)
    return {"names": found, "next": None}


def items(database: sqlite3.Connection, directory: str, start: str = "") -> ItemsPage:
    """Each key, version and value at or below a directory, after the key `start`."""
    low, high = bounds(directory)
    query = (
        "SELECT key, version, value FROM entries "
        "WHERE key > ? AND key < ? AND substr(key, 1, 1) != '.' ORDER BY key"
    )
    with closing(database.execute(query, (max(start, low), high))) as rows:
        found, is_full = _page(rows)
    if not start and (own := get(database, directory)) != ABSENT:
        found.insert(0, (directory, *own))
    return {"items": found, "next": found[-1][0] if is_full else None, "version": version(database)}


def changes(
    database: sqlite3.Connection, directory: str, cursor: int, wait: float = 0
) -> ChangesPage:
    """Each version, key and value at or below a directory, after the position `cursor`."""
    latest, wanted = version(database), cursor >> PLACE_BITS
    (first,) = database.execute("SELECT coalesce(min(position), 0) FROM changes").fetchone()
    if cursor + 1 < first:
        raise CompactedError(
            f"the history up to version {(first >> PLACE_BITS) - 1} was compacted, and this watch "
            f"is at {wanted}; watch again without a version, to begin from the present values"
        )
    if wanted > latest:
        raise RefusedError(f"there is no version {wanted} yet; the latest is {latest}")
    low, high = bounds(directory)
    query = f"SELECT key, position, value FROM changes WHERE position > :cursor AND {_WITHIN}"
    arguments = {"cursor": cursor, "directory": directory, "low": low, "high": high}
    with closing(database.execute(f"{query} ORDER BY position", arguments)) as rows:
        found, is_full = _page(rows)
    return {
        "changes": [(position >> PLACE_BITS, key, value) for key, position, value in found],
        "cursor": found[-1][1] if is_full else end_of(latest),
    }


def _page(rows: Iterable[Row]) -> tuple[list[Row], bool]:
    """Rows that begin with a key and end with a value; and whether there may be more."""
    page, size_bytes = [], 0
    for row in rows:
        page.append(row)
        size_bytes += weight(row[0], row[-1])
        if size_bytes >= PAGE_BYTES:
            return page, True
    return page, False


def _wait(database: sqlite3.Connection, key: str, after: int, wait: float) -> Stored | None:
    stored = get(database, key)
    return stored if stored[0] > after else None


# What an ended instance can answer. Nothing changes there, so nothing waits.
QUERIES: Servers[sqlite3.Connection] = dict(
    [
        operations.kvs_get.served_by(get),
        operations.kvs_wait.served_by(_wait),
        operations.kvs_version.served_by(version),
        operations.kvs_stats.served_by(stats),
        operations.kvs_names.served_by(names),
        operations.kvs_items.served_by(items),
        operations.kvs_changes.served_by(changes),
    ]
)
