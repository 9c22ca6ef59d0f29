"""Which client each bound job belongs to, so that a restarted leader can wait for its return.

There is one fact for each such job. Those of jobs that have ended are dropped now and then.
"""

import sqlite3
from collections.abc import Iterable

from nestor.protocol.wire import unpack
from nestor.storage.database import set_fact

_PREFIX = "client-of/"
_IS_BINDING = f"facts.name GLOB '{_PREFIX}*'"
_JOB = f"CAST(substr(facts.name, {len(_PREFIX) + 1}) AS INTEGER)"
_IS_ACTIVE = f"EXISTS (SELECT 1 FROM jobs WHERE id = {_JOB} AND ended_at IS NULL)"


def bind(database: sqlite3.Connection, client: bytes, jobs: Iterable[int]) -> None:
    for job in jobs:
        set_fact(database, f"{_PREFIX}{job}", client)


def forget_ended(database: sqlite3.Connection) -> None:
    database.execute(f"DELETE FROM facts WHERE {_IS_BINDING} AND NOT {_IS_ACTIVE}")


def forget_all(database: sqlite3.Connection) -> None:
    database.execute(f"DELETE FROM facts WHERE {_IS_BINDING}")


def load(database: sqlite3.Connection) -> dict[int, bytes]:
    """The client of each active job that has one."""
    query = f"SELECT {_JOB}, value FROM facts WHERE {_IS_BINDING} AND {_IS_ACTIVE}"
    return {job: unpack(client) for job, client in database.execute(query)}
