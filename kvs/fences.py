"""Fences: durable barriers whose parties' writes become one commit.

A fence passes in rounds, so that a loop can use one name. A call joins the open round, except that
a party which gave up goes back to the round that it left, and a task which is run again goes
through its earlier rounds again, in order.
"""

import sqlite3
from typing import NamedTuple

from nestor.kvs.keys import Arrival, check_total, fence_key
from nestor.kvs.transactions import Writer
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.wire import pack, unpack


class _Round(NamedTuple):
    id: int
    parties: int
    arrived: int
    size_bytes: int
    version: int | None


def arrive(writer: Writer, fence: str, count: int, arrival: Arrival) -> int | None:
    """The version at which the arrival's round passed; None while it is open."""
    database = writer.database
    if repeated := _round_of(database, arrival.ticket):
        return repeated.version
    earlier = _earlier_round(database, fence, arrival)
    joined = earlier or _open_round(database, fence, count)
    if joined.parties != count:
        raise RefusedError(
            f"fence {fence!r:.60} is for {joined.parties} parties, not {count}; "
            "give every party the same count, or use another name"
        )
    writes = _stage(database, fence, joined, arrival) if joined.version is None else None
    database.execute(
        "INSERT INTO arrivals (ticket, round, fence, party, task, attempt, writes) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (arrival.ticket, joined.id, fence, arrival.party, arrival.task, arrival.attempt, writes),
    )
    if earlier:
        return joined.version
    database.execute("UPDATE rounds SET arrived = arrived + 1 WHERE id = ?", (joined.id,))
    return _pass(writer, fence, joined.id) if joined.arrived + 1 == count else None


def _stage(
    database: sqlite3.Connection, fence: str, joined: _Round, arrival: Arrival
) -> bytes | None:
    """Make room for the arrival's writes, in place of any that its party brought before."""
    own, values = "fence = ? AND party = ? AND round = ?", (fence, arrival.party, joined.id)
    query = f"SELECT total(length(writes)) FROM arrivals WHERE {own}"
    (replaced_bytes,) = database.execute(query, values).fetchone()
    writes = pack(arrival.writes) if arrival.writes else None
    size_bytes = joined.size_bytes - int(replaced_bytes) + len(writes or b"")
    if joined.arrived:
        check_total(size_bytes)
    if replaced_bytes:
        database.execute(f"UPDATE arrivals SET writes = NULL WHERE {own}", values)
    database.execute("UPDATE rounds SET size_bytes = ? WHERE id = ?", (size_bytes, joined.id))
    return writes


def give_up(database: sqlite3.Connection, ticket: bytes) -> tuple[int | None, int]:
    """The version, if the round has passed after all; and how many parties had arrived.

    A party with a name still counts. One without could never be told from its own next call.
    """
    joined = _round_of(database, ticket)
    if joined is None:
        return None, 0
    if joined.version is None:
        database.execute("UPDATE arrivals SET gave_up = 1 WHERE ticket = ?", (ticket,))
        nameless, values = "FROM arrivals WHERE ticket = ? AND party IS NULL", (ticket,)
        if row := database.execute(f"SELECT length(writes) {nameless}", values).fetchone():
            database.execute(f"DELETE {nameless}", values)
            database.execute(
                "UPDATE rounds SET arrived = arrived - 1, size_bytes = size_bytes - ? WHERE id = ?",
                (row[0] or 0, joined.id),
            )
            database.execute("DELETE FROM rounds WHERE id = ? AND arrived = 0", (joined.id,))
    return joined.version, joined.arrived


def _round(database: sqlite3.Connection, condition: str, *values: object) -> _Round | None:
    query = f"SELECT id, count, arrived, size_bytes, version FROM rounds WHERE {condition}"
    row = database.execute(query, values).fetchone()
    return _Round(*row) if row else None


def _round_of(database: sqlite3.Connection, ticket: bytes) -> _Round | None:
    return _round(database, "id = (SELECT round FROM arrivals WHERE ticket = ?)", ticket)


def _open_round(database: sqlite3.Connection, fence: str, count: int) -> _Round:
    if found := _round(database, "fence = ? AND version IS NULL", fence):
        return found
    cursor = database.execute("INSERT INTO rounds (fence, count) VALUES (?, ?)", (fence, count))
    return _Round(cursor.lastrowid or 0, count, 0, 0, None)


def _earlier_round(database: sqlite3.Connection, fence: str, arrival: Arrival) -> _Round | None:
    """The round in which the party is counted already, if this call belongs to one."""
    if arrival.party is None:
        return None
    last = database.execute(
        "SELECT round, gave_up OR version IS NULL FROM arrivals JOIN rounds ON round = rounds.id "
        "WHERE arrivals.fence = ? AND party = ? AND task = ? AND attempt = ? "
        "ORDER BY round DESC, arrivals.id DESC LIMIT 1",
        (fence, arrival.party, arrival.task, arrival.attempt),
    ).fetchone()
    previous, is_unfinished = last or (0, False)
    own = "SELECT round FROM arrivals WHERE fence = ?1 AND party = ?2"
    return _round(
        database,
        f"id = ({own} AND task = ?3 AND round >= ?4 ORDER BY round LIMIT 1)",
        *(fence, arrival.party, arrival.task, previous + (not is_unfinished)),
    ) or _round(  # another task may have brought the same name to the open round
        database,
        f"fence = ?1 AND version IS NULL AND EXISTS ({own} AND round = rounds.id)",
        *(fence, arrival.party),
    )


def _pass(writer: Writer, fence: str, round_id: int) -> int:
    database = writer.database
    writes: dict[str, bytes] = {}
    staged = "round = ? AND writes IS NOT NULL"
    query = f"SELECT writes FROM arrivals WHERE {staged} ORDER BY id"
    for (packed,) in database.execute(query, (round_id,)):
        writes.update(unpack(packed))
    version = writer.commit(writes | {fence_key(fence): pack(round_id)})
    database.execute(f"UPDATE arrivals SET writes = NULL WHERE {staged}", (round_id,))
    database.execute("UPDATE rounds SET version = ? WHERE id = ?", (version, round_id))
    _forget_old_rounds(database, round_id)
    return version


def _forget_old_rounds(database: sqlite3.Connection, latest: int) -> None:
    old = database.execute(
        "SELECT DISTINCT round FROM arrivals CROSS JOIN rounds ON round = rounds.id "
        "WHERE arrivals.id < (SELECT max(id) FROM arrivals) - ? "
        "AND version IS NOT NULL AND round != ?",
        (limits.FENCE_ARRIVALS, latest),
    ).fetchall()
    database.executemany("DELETE FROM arrivals WHERE round = ?", old)
    database.executemany("DELETE FROM rounds WHERE id = ?", old)
