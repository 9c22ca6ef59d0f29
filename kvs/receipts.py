"""Receipts, by which a write that is sent again after a reconnection applies once."""

import sqlite3
from typing import Any

from nestor.protocol.requests import Request
from nestor.protocol.wire import pack, unpack

KEEP_SECONDS = 3600.0  # far longer than a client keeps trying


def recall(database: sqlite3.Connection, request: Request) -> tuple[Any] | None:
    """The earlier reply to this request, in a tuple; None if it is new."""
    row = database.execute(
        "SELECT reply FROM receipts WHERE client = ? AND request = ?", (request.client, request.id)
    ).fetchone()
    return (unpack(row[0]),) if row else None


def remember(database: sqlite3.Connection, request: Request, reply: Any, now: float) -> None:
    database.execute(
        "DELETE FROM receipts WHERE client = ? AND request < ?", (request.client, request.oldest)
    )
    database.execute(
        "INSERT INTO receipts VALUES (?, ?, ?, ?)", (request.client, request.id, now, pack(reply))
    )


def expire(database: sqlite3.Connection, now: float) -> None:
    database.execute("DELETE FROM receipts WHERE at < ?", (now - KEEP_SECONDS,))
