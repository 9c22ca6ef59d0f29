"""The two ways to wait, which are all that tells `Client` from `AsyncClient`.

The client's logic is written once, as coroutines. Over `BlockingWaiter` they block the thread
instead of suspending, so `finish` runs them to their end with no event loop.
"""

import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from nestor.api._transport.connection import Deliver
from nestor.protocol.requests import Reply

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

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
        self._mailbox: Mailbox | None = None

    def expect(self) -> tuple[Deliver, Awaitable[Reply]]:
        loop = self._asyncio.get_running_loop()
        mailbox = self._mailbox
        if mailbox is None or mailbox.loop is not loop:
            mailbox = self._mailbox = Mailbox(loop)
        future = loop.create_future()
        return partial(mailbox.post, _fill, future), future

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await self._asyncio.to_thread(work)


class OwnLoopWaiter(LoopWaiter):
    """For a loop that may block for a moment, and must work on while the interpreter exits."""

    async def offload(self, work: Callable[[], T]) -> T:
        return work()


class Mailbox:
    """Calls on their way from any thread to an event loop, which is woken once for a burst."""

    def __init__(self, loop: "AbstractEventLoop") -> None:
        self.loop = loop
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._is_due = False

    def post(self, function: Callable[..., object], *args: Any) -> None:
        self._calls.append((function, args))
        if not self._is_due:
            try:
                self._is_due = True
                with suppress(RuntimeError):  # the loop is closed, so nobody waits
                    self.loop.call_soon_threadsafe(self._open)
            except KeyboardInterrupt:
                self._is_due = False  # or nothing would ever wake the loop again
                raise

    def _open(self) -> None:
        self._is_due = False  # first, so that what comes meanwhile is not left behind
        for _ in range(len(self._calls)):
            function, args = self._calls.popleft()
            function(*args)


def _fill(future: "Future[Reply]", reply: Reply) -> None:
    if not future.done():
        future.set_result(reply)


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
