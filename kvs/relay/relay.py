"""A follower's part of the store: it answers reads and gathers arrivals, for its own clients and
for the followers below it. Every other request goes on to the leader.

Each packet from the leader carries the store's version, and no client here is then given an older
one. So a client reads its own writes, and a job those of every job that ended before it began.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, Protocol, TypeVar, get_origin

from nestor.kvs.relay.cache import Cache
from nestor.kvs.relay.fences import Fences
from nestor.kvs.relay.upstream import Upstream
from nestor.protocol import operations
from nestor.protocol.errors import NestorError
from nestor.protocol.requests import Envelope, Operation, pack_error, pack_result
from nestor.protocol.store import Admission, Stored
from nestor.protocol.wire import VERSION, unpack

Send = Callable[[bytes], None]
Serve = Callable[..., Awaitable[Any]]

_REQUESTS_A_CLIENT = 4096  # open here at once; the leader takes the rest
_HEADER_BYTES = 64  # within which a request names its operation


def _wire_types(*served: Operation[..., Any]) -> dict[str, dict[str, type]]:
    """The type of each argument as it is unpacked, by the name of its operation."""
    return {
        operation.name: {
            name: tuple if get_origin(kind) is list else kind
            for name, kind in operation.parameters.items()
        }
        for operation in served
    }


_LOCAL_OPERATIONS = _wire_types(operations.kvs_get, operations.kvs_wait, operations.kvs_arrive)
_ASKED_OPERATIONS = _wire_types(operations.kvs_sync, operations.kvs_arrive)


class _Client(Protocol):
    def send(self, payload: bytes) -> None: ...


Connection = TypeVar("Connection", bound=_Client)


class StoreRelay(Generic[Connection]):
    def __init__(
        self, pass_on: Callable[[Connection, bytes], None], closed: Callable[[Connection], None]
    ) -> None:
        self._pass_on = pass_on
        self._closed = closed
        self._upstream = Upstream()
        self._cache = Cache(self._upstream, self._spawn)
        self._fences = Fences(self._upstream, self._spawn)
        self._local: dict[str, Serve] = {
            operations.kvs_get.name: self._get,
            operations.kvs_wait.name: self._wait,
            operations.kvs_arrive.name: self._arrive,
        }
        self._heard_of = 0  # the latest version that a client here may know of
        self._tasks: set[asyncio.Task[None]] = set()
        self._open: dict[Connection, set[asyncio.Task[None]]] = {}

    # From the broker above

    def begin_session(self, send: Send) -> None:
        self._upstream.begin_session(send)

    def end_session(self) -> None:
        self._upstream.send = None

    def hear_of(self, version: int) -> None:
        self._heard_of = max(self._heard_of, version)

    def on_answer(self, payload: bytes) -> None:
        self._upstream.on_answer(payload)

    # From the followers below

    def on_ask(self, answer: Send, payload: bytes) -> None:
        if request := _read(payload, _ASKED_OPERATIONS):
            is_sync = request.operation == operations.kvs_sync.name
            serve = self._cache.sync if is_sync else self._fences.arrive
            self._spawn(_answer(answer, request, serve))

    # From this node's clients

    def on_request(self, connection: Connection, payload: bytes) -> None:
        request = _read(payload, _LOCAL_OPERATIONS) if self._upstream.send else None
        if request is None or len(self._open.get(connection, ())) >= _REQUESTS_A_CLIENT:
            self._pass_on(connection, payload)
        elif request.operation == operations.kvs_get.name and (
            stored := self._cache.peek(request.arguments["key"], self._heard_of)
        ):
            connection.send(pack_result(request.id, stored))
        else:
            task = self._spawn(_answer(connection.send, request, self._local[request.operation]))
            tasks = self._open.setdefault(connection, set())
            tasks.add(task)
            task.add_done_callback(tasks.discard)

    def on_close(self, connection: Connection) -> None:
        for task in self._open.pop(connection, ()):
            task.cancel()
        self._closed(connection)

    async def _get(self, key: str) -> Stored:
        return await self._cache.get(key, self._heard_of)

    async def _wait(self, key: str, after: int, wait: float) -> Stored | None:
        return await self._cache.wait(key, after, wait, self._heard_of)

    async def _arrive(self, fence: str, count: int, arrivals: list[bytes]) -> list[Admission | str]:
        outcomes = await self._fences.arrive(fence, count, arrivals)
        for outcome in outcomes:
            match outcome:
                case (True, version):
                    self.hear_of(version)
        return outcomes

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.get_running_loop().create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.result()  # a bug reaches the loop's handler, which ends the broker


async def _answer(send: Send, request: Envelope, serve: Serve) -> None:
    try:
        send(pack_result(request.id, await serve(**request.arguments)))
    except NestorError as error:
        send(pack_error(request.id, error))


def _read(payload: bytes, served: dict[str, dict[str, type]]) -> Envelope | None:
    """None if it is for the leader to answer, or to refuse."""
    if b"kvs_" not in payload[:_HEADER_BYTES]:
        return None
    try:
        request = Envelope._make(unpack(payload))
        types = {name: type(value) for name, value in request.arguments.items()}
        is_local = request.version == VERSION and types == served.get(request.operation)
    except (ValueError, TypeError, AttributeError):
        return None
    return (
        request
        if is_local and type(request.id) is int and _can_combine(request.arguments)
        else None
    )


def _can_combine(arguments: dict[str, Any]) -> bool:
    """False if the leader would refuse it, and with it the requests of other clients."""
    keys = (arguments.get("key", ""), *arguments.get("keys", ()))
    return (
        all(type(key) is str and key.isprintable() for key in keys)
        and all(type(each) is bytes for each in arguments.get("arrivals", ()))
        and not math.isnan(arguments.get("wait", 0))
    )
