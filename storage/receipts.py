"""Receipts, by which a write that is sent again after a reconnection applies once."""

import sqlite3
from collections.abc import Iterable
from typing import Any

from nestor.protocol.requests import Envelope
from nestor.protocol.wire import pack, unpack
from nestor.storage.statements import replace

KEEP_SECONDS = 3600.0  # far longer than a client keeps trying


def recall(database: sqlite3.Connection, request: Envelope) -> tuple[Any] | None:
    """The earlier reply to this request, in a tuple; None if it is new."""
    row = database.execute(
        "SELECT reply FROM receipts WHERE client = ? AND request = ?", (request.client, request.id)
    ).fetchone()
    return (unpack(row[0]),) if row else None


def remember(database: sqlite3.Connection, request: Envelope, reply: Any, now: float) -> None:
    database.execute(
        "DELETE FROM receipts WHERE client = ? AND request < ?", (request.client, request.oldest)
    )
    database.execute(
        "INSERT INTO receipts VALUES (?, ?, ?, ?)", (request.client, request.id, now, pack(reply))
    )


class Receipts:
    """The same for many requests at once, in a few statements."""

    def __init__(self, database: sqlite3.Connection, requests: Iterable[Envelope]) -> None:
        self._database = database
        self._new: list[tuple[bytes, int, bytes]] = []
        self._oldest: dict[bytes, int] = {}
        lowest: dict[bytes, int] = {}
        for request in requests:
            lowest[request.client] = min(request.id, lowest.get(request.client, request.id))
            self._oldest[request.client] = request.oldest
        query = "SELECT client, request, reply FROM receipts WHERE client = ? AND request >= ?"
        self._known = {
            (client, request): reply
            for start in lowest.items()
            for client, request, reply in database.execute(query, start)
        }

    def recall(self, request: Envelope) -> tuple[Any] | None:
        reply = self._known.get((request.client, request.id))
        return (unpack(reply),) if reply else None

    def remember(self, request: Envelope, reply: Any) -> None:
        self._known[request.client, request.id] = packed = pack(reply)
        self._new.append((request.client, request.id, packed))

    def save(self, now: float) -> None:
        self._database.executemany(
            "DELETE FROM receipts WHERE client = ? AND request < ?", self._oldest.items()
        )
        rows = [(client, request, now, reply) for client, request, reply in self._new]
        replace(self._database, "receipts", rows)


def expire(database: sqlite3.Connection, now: float) -> None:
    database.execute("DELETE FROM receipts WHERE at < ?", (now - KEEP_SECONDS,))
