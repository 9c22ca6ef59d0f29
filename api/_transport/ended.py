"""Finds what answers a request in place of the leader of an instance that has ended."""

import sqlite3
from contextlib import closing
from typing import Any

from nestor.api._transport.dialing import has_ended, is_live
from nestor.kvs import keyspace
from nestor.protocol import operations
from nestor.protocol.errors import NoInstanceError
from nestor.protocol.replies import Plugins
from nestor.protocol.requests import R, Request
from nestor.storage.database import storage_error
from nestor.storage.ended import readers
from nestor.storage.jobs import queries, runs
from nestor.storage.state_dir import StateDir


def answer(state_dir: StateDir, request: Request[R]) -> R:
    try:
        return request.operation.read_reply(_serve(state_dir, request))
    except (sqlite3.Error, OSError) as error:
        raise storage_error(state_dir.database, error) from error


def _serve(state_dir: StateDir, request: Request[Any]) -> Any:
    operation, arguments = request.operation, request.arguments
    if operation is operations.read_output:
        return readers.read_output(state_dir, **arguments)
    if operation in _READERS or operation in _QUERIES:
        with closing(readers.open_database(state_dir)) as database:
            if operation in _READERS:
                return _READERS[operation](readers.Ended(state_dir, database), **arguments)
            return _QUERIES[operation](database, **arguments)
    from nestor.storage.ended import changes  # a client that only reads does without it

    if operation not in changes.CHANGES:
        raise has_ended(state_dir)
    readers.open_database(state_dir).close()  # or one that never ran would be given a database
    return changes.CHANGES[operation](changes.Vacant(state_dir, is_live), **arguments)


def _plugins(
    ended: readers.Ended,
    scheduler: str | None = None,
    placement: str | None = None,
    predictor: str | None = None,
) -> Plugins:
    """It is here since the registry of plugins lies above storage."""
    if scheduler or placement or predictor:
        raise NoInstanceError("the instance has ended; give the plugin to `nestor resume`")
    from nestor.scheduler_plugins.registry import available

    info, choices = ended.fact("info"), available()
    return {"current": {kind: info[kind] for kind in choices}, "available": choices}


_QUERIES = queries.QUERIES | keyspace.QUERIES | runs.QUERIES
_READERS = readers.READERS | dict([operations.plugins.served_by(_plugins)])
