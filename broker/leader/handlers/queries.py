"""Requests that only read. They see what is synced, plus why each pending job waits."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from nestor.broker.leader.handlers.incoming import Handler, Incoming, handled
from nestor.broker.leader.leader import Leader
from nestor.protocol import operations
from nestor.protocol.errors import StorageError
from nestor.protocol.replies import EventsPage, Glanced
from nestor.protocol.requests import Operation
from nestor.storage.jobs import glance as recorded
from nestor.storage.jobs import queries, runs

T = TypeVar("T")


async def _read(leader: Leader, query: Callable[[sqlite3.Connection], T]) -> T:
    if leader.view().needs_commit:
        with contextlib.suppress(StorageError):
            await leader.journal.flush()
    return await leader.journal.read(query)


async def _query(query: Callable[..., Any], incoming: Incoming, **arguments: Any) -> Any:
    return await _read(incoming.leader, partial(query, **arguments))


async def _explained(query: Callable[..., Any], incoming: Incoming, **arguments: Any) -> Any:
    page = await _query(query, incoming, **arguments)
    incoming.leader.view().explain(page["jobs"])
    return page


async def events(incoming: Incoming, *, wait: float = 0, **filters: Any) -> EventsPage:
    journal = incoming.leader.journal
    seen = journal.commits
    page = await _read(incoming.leader, partial(queries.events, **filters))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(wait):
            while wait and not page["events"]:
                seen = await journal.commit_after(seen)
                filters["after"] = page["cursor"]
                page = await journal.read(partial(queries.events, **filters))
    return page


async def glance(incoming: Incoming, *, limit: int) -> Glanced:
    """Unlike `status` it forces no commit, as the next glance will see what this one missed."""
    recorded.check_limit(limit)
    leader = incoming.leader
    queue = leader.view().front_of_queue(limit)
    seen = await leader.journal.read(partial(recorded.glance, limit=limit, queue=queue))
    view = leader.view()
    view.explain([*seen["running"], *seen["queue"]], with_counts=False)
    for record in seen["running"]:
        record["resources"] = view.holding(int(record["id"])) or record["resources"]
    usage = recorded.summarize_usage(view.load(), limit)
    return {"at": leader.now(), "info": view.info(), **usage, **seen}


_QUERIES = queries.QUERIES | runs.QUERIES
_LISTINGS = (operations.status, operations.elements)
HANDLERS: dict[Operation[..., Any], Handler] = dict(
    [
        *((each, partial(_query, query)) for each, query in _QUERIES.items()),
        *((each, partial(_explained, _QUERIES[each])) for each in _LISTINGS),
        handled(operations.events, events),
        handled(operations.glance, glance),
    ]
)
