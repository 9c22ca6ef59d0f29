"""Requests to the key-value store.

Writes are taken while the instance stops, so that a task can record how far it got.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nestor.broker.leader.handlers.incoming import Incoming, handled
from nestor.broker.leader.leader import Leader
from nestor.kvs import keyspace
from nestor.kvs.keys import Arrival, check_count, check_directory, check_key, check_value
from nestor.kvs.store import Store
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.replies import ChangesPage, ItemsPage, NamesPage
from nestor.protocol.requests import Envelope
from nestor.protocol.store import Admission, Step, Stored, Update
from nestor.protocol.validation import check
from nestor.protocol.wire import unpack


def get_at_once(leader: Leader, envelope: Envelope) -> Stored | None:
    """A `kvs_get` that memory can answer, without the task that would triple its cost."""
    key = envelope.arguments.get("key")
    if type(key) is not str or not (stored := leader.store.mirror.get(key)):
        return None
    leader.store.requests += 1
    return stored


async def kvs_get(incoming: Incoming, *, key: str) -> Stored:
    return await _store(incoming).get(key)


async def kvs_wait(incoming: Incoming, *, key: str, after: int, wait: float) -> Stored | None:
    return await _store(incoming).wait(key, after, wait)


async def kvs_sync(
    incoming: Incoming, *, since: int, at_least: int, keys: list[str], wait: float
) -> Update:
    return await _store(incoming).sync(since, at_least, keys, wait)


async def kvs_version(incoming: Incoming) -> int:
    return _store(incoming).version


async def kvs_stats(incoming: Incoming) -> dict[str, int]:
    store = incoming.leader.store
    return await store.read(keyspace.stats) | {"requests": store.requests}


async def kvs_names(incoming: Incoming, *, directory: str, start: str) -> NamesPage:
    query = partial(keyspace.names, directory=check_directory(directory), start=start)
    return await _store(incoming).read(query)


async def kvs_items(incoming: Incoming, *, directory: str, start: str) -> ItemsPage:
    query = partial(keyspace.items, directory=check_directory(directory), start=start)
    return await _store(incoming).read(query)


async def kvs_changes(
    incoming: Incoming, *, directory: str, cursor: int, wait: float
) -> ChangesPage:
    return await _store(incoming).changes(check_directory(directory), cursor, wait)


async def kvs_commit(incoming: Incoming, *, steps: list[Step]) -> tuple[int, Sequence[Any]]:
    for _, key, operand in steps:
        check_value(check_key(key), operand)
    now = incoming.leader.now()
    version, results = await _store(incoming).commit(incoming.envelope, steps, now)
    return version, results


async def kvs_arrive(
    incoming: Incoming, *, fence: str, count: int, arrivals: list[bytes]
) -> list[Admission | str]:
    """The arrivals of many clients. Each is packed, so that a bad one spoils no other."""
    check_key(fence, "fence name")
    check_count(count)
    read = [_read_arrival(packed) for packed in arrivals]
    sound = [arrival for arrival in read if isinstance(arrival, Arrival)]
    outcomes = iter(await _store(incoming).arrive(fence, count, sound))
    return [next(outcomes) if isinstance(each, Arrival) else each for each in read]


def _read_arrival(packed: bytes) -> Arrival | str:
    try:
        arrival: Arrival = check(Arrival, unpack(packed))
        for key, value in arrival.writes:
            check_value(check_key(key), value)
        if not f"{arrival.party}{arrival.task}{arrival.attempt}".isprintable():
            return "a party's name must be printable; choose another"
    except RefusedError as error:
        return str(error)
    except (ValueError, TypeError):
        return "the arrival is not valid msgpack"
    return arrival


async def kvs_give_up(incoming: Incoming, *, ticket: bytes) -> tuple[int | None, int]:
    return await _store(incoming).give_up(ticket)


def _store(incoming: Incoming) -> Store:
    incoming.leader.store.requests += 1
    return incoming.leader.store


HANDLERS = dict(
    [
        handled(operations.kvs_get, kvs_get),
        handled(operations.kvs_wait, kvs_wait),
        handled(operations.kvs_sync, kvs_sync),
        handled(operations.kvs_version, kvs_version),
        handled(operations.kvs_stats, kvs_stats),
        handled(operations.kvs_names, kvs_names),
        handled(operations.kvs_items, kvs_items),
        handled(operations.kvs_changes, kvs_changes),
        handled(operations.kvs_commit, kvs_commit),
        handled(operations.kvs_arrive, kvs_arrive),
        handled(operations.kvs_give_up, kvs_give_up),
    ]
)
