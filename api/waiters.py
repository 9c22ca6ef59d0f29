"""The two ways to wait, which are all that tells `Client` from `AsyncClient`.

The client's logic is written once, as coroutines. Over `BlockingWaiter` they block the thread
instead of suspending, so `finish` runs them to their end with no event loop.
"""

import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from nestor.api.connection import Deliver
from nestor.protocol.requests import Reply

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


class Waiter(Protocol):
    def expect(self) -> tuple[Deliver, Awaitable[Reply]]:
        """Where to put a reply from any thread, and what to await for it."""

    async def sleep(self, seconds: float) -> None: ...

    async def offload(self, work: Callable[[], T]) -> T:
        """Do something that may block."""


class BlockingWaiter:
    def expect(self) -> tuple[Deliver, Awaitable[Reply]]:
        slot = _Slot()
        return slot.fill, slot

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()


class LoopWaiter:
    def __init__(self) -> None:
        import asyncio  # slow to import, and a blocking client never needs it

        self._asyncio = asyncio

    def expect(self) -> tuple[Deliver, Awaitable[Reply]]:
        loop = self._asyncio.get_running_loop()
        future = loop.create_future()

        def settle(reply: Reply) -> None:
            if not future.done():
                future.set_result(reply)

        def deliver(reply: Reply) -> None:
            with suppress(RuntimeError):  # the loop is closed, so nobody waits
                loop.call_soon_threadsafe(settle, reply)

        return deliver, future

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await self._asyncio.to_thread(work)


class _Slot:
    def __init__(self) -> None:
        self._empty = threading.Lock()
        self._empty.acquire()

    def fill(self, reply: Reply) -> None:
        self._reply = reply
        self._empty.release()

    def __await__(self) -> Generator[None, None, Reply]:
        yield from ()
        with self._empty:
            return self._reply


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking client tried to suspend")


def iterate(stream: AsyncIterator[T]) -> Iterator[T]:
    async def step() -> T:
        return await anext(stream)

    with suppress(StopAsyncIteration):
        while True:
            yield finish(step())


def adapt(
    method: Callable[Concatenate[Any, P], T], convert: Callable[[T], R]
) -> Callable[Concatenate[Any, P], R]:
    """A method for a class that keeps the owner of `method` as `_inner`."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return convert(method(self._inner, *args, **kwargs))

    return call


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return adapt(method, finish)


def streaming(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    return adapt(method, iterate)
