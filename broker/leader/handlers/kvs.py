"""Requests to the key-value store. Followers answer `kvs_get`, `kvs_wait` and `kvs_arrive` too.

Writes are taken while the instance stops, so that a task can record how far it got.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nestor.broker.leader.handlers.call import Call, check
from nestor.broker.leader.loop import Leader
from nestor.kvs import keyspace
from nestor.kvs.keys import Arrival, check_count, check_directory, check_key, check_value
from nestor.kvs.store import Store
from nestor.protocol.errors import RefusedError
from nestor.protocol.requests import Envelope
from nestor.protocol.store import Admission, Step, Stored, Update
from nestor.protocol.wire import unpack


def get_at_once(leader: Leader, request: Envelope) -> Stored | None:
    """A `kvs_get` that memory can answer, without the task that would triple its cost."""
    key = request.arguments.get("key")
    if type(key) is not str or not (stored := leader.store.mirror.get(key)):
        return None
    leader.store.requests += 1
    return stored


async def kvs_get(call: Call, key: str) -> Stored:
    return await _store(call).get(key)


async def kvs_wait(call: Call, key: str, after: int, wait: float) -> Stored | None:
    return await _store(call).wait(key, after, wait)


async def kvs_sync(call: Call, since: int, at_least: int, keys: list[str], wait: float) -> Update:
    return await _store(call).sync(since, at_least, keys, wait)


async def kvs_version(call: Call) -> int:
    return _store(call).version


async def kvs_stats(call: Call) -> dict[str, int]:
    store = call.leader.store
    return await store.read(keyspace.stats) | {"requests": store.requests}


async def kvs_names(call: Call, directory: str, start: str) -> Any:
    query = partial(keyspace.names, directory=check_directory(directory), start=start)
    return await _store(call).read(query)


async def kvs_items(call: Call, directory: str, start: str) -> Any:
    query = partial(keyspace.items, directory=check_directory(directory), start=start)
    return await _store(call).read(query)


async def kvs_changes(call: Call, directory: str, cursor: int, wait: float) -> Any:
    return await _store(call).changes(check_directory(directory), cursor, wait)


async def kvs_commit(call: Call, steps: list[Step]) -> Any:
    for _, key, operand in steps:
        check_value(check_key(key), operand)
    return await _store(call).commit(call.request, steps, call.leader.state.now)


async def kvs_arrive(
    call: Call, fence: str, count: int, arrivals: list[bytes]
) -> list[Admission | str]:
    """The arrivals of many clients. Each is packed, so that a bad one spoils no other."""
    check_key(fence, "fence name")
    check_count(count)
    read = [_read_arrival(packed) for packed in arrivals]
    sound = [arrival for arrival in read if isinstance(arrival, Arrival)]
    outcomes = iter(await _store(call).arrive(fence, count, sound))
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


async def kvs_give_up(call: Call, ticket: bytes) -> tuple[int | None, int]:
    return await _store(call).give_up(ticket)


def _store(call: Call) -> Store:
    call.leader.store.requests += 1
    return call.leader.store


FUNCTIONS: list[Callable[..., Awaitable[Any]]] = [
    *(kvs_get, kvs_wait, kvs_sync, kvs_version, kvs_stats, kvs_names, kvs_items, kvs_changes),
    *(kvs_commit, kvs_arrive, kvs_give_up),
]
