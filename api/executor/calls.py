"""Calls as their client holds them, and the futures that the user gets for them."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from itertools import count
from typing import Any

from nestor.api.executor.functions import Function, Identity
from nestor.api.executor.messages import Version
from nestor.protocol import limits
from nestor.protocol.errors import NestorError

_CLAIMING = threading.Lock()
_BULKY_BYTES = 2**16


class WorkerError(NestorError, BrokenExecutor):
    """A call lost its worker too often, or no worker could start."""


class RemoteTraceback(Exception):
    """The cause of an exception from a worker: its text is the traceback there."""


class CallFuture(Future[Any]):
    """A future that can go back from running to pending, when a worker hands back its call."""

    def __init__(self, on_cancel: Callable[[int], None], number: int) -> None:
        super().__init__()
        self._on_cancel = on_cancel
        self.number = number
        self._is_claimed = self._is_withdrawn = False

    def claim(self) -> bool:
        """Make it too late to cancel. False if it has been cancelled."""
        with _CLAIMING:
            self._is_claimed = not self._is_withdrawn
            return self._is_claimed

    def unclaim(self) -> None:
        self._is_claimed = False

    def running(self) -> bool:
        return self._is_claimed and not self.done()

    def cancel(self) -> bool:
        with _CLAIMING:
            if self._is_claimed:
                return False
            is_first, self._is_withdrawn = not self._is_withdrawn, True
        super().cancel()
        if is_first:
            self.set_running_or_notify_cancel()  # so that `wait` need not wait for its turn
            self._on_cancel(self.number)
        return True


@dataclass(eq=False)
class Input:
    """The result of a future, which all the calls that wait with it share."""

    pickled: bytes
    identity: Identity  # empty without a cache


@dataclass(slots=True, eq=False)
class Call:
    number: int
    future: CallFuture
    function: Function
    arguments: bytes
    awaited: Sequence[Future[Any]]  # the futures among the arguments
    key: bytes | None  # in the cache; until the call is ready, the fingerprint that leads to it
    versions: tuple[Version, ...] = ()  # of the imported functions that the key depends on
    submitted_at: float = 0.0  # this and the next are on the monotonic clock
    imports_since: float = 0.0  # a worker that was requested earlier may hold older code
    inputs: Sequence[Input] = ()  # the results of `awaited`
    input_bytes: int = 0
    missing: int = 0  # how many of those are not there yet
    room_bytes: int = 0  # what it holds of the queue's room
    is_suspect: bool = False  # a worker died with it, so it travels alone
    deaths: int = 0  # of workers that ran nothing else
    losses: int = 0  # of workers that were taken away


class OpenCalls:
    """Those that have no result yet. The user's threads add to them, and the engine's removes."""

    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}
        self._numbers = count()
        self._lock = threading.RLock()  # a finalizer may close it at any moment
        self._room = threading.Condition(self._lock)
        self._queued_bytes = 0
        self._is_closed = False
        self._failure: BaseException | None = None

    @property
    def are_over(self) -> bool:
        return self._is_closed and not self._calls

    def new_future(self, on_cancel: Callable[[int], None]) -> CallFuture:
        self._check_open()
        return CallFuture(on_cancel, next(self._numbers))

    def add(self, call: Call, *, may_wait: bool) -> None:
        """Waits while too many bytes of arguments do, since each call has a copy of its own."""
        with self._lock:
            if len(call.arguments) > _BULKY_BYTES and not call.awaited:
                while may_wait and self._queued_bytes >= limits.CALL_BYTES:
                    self._room.wait()
                call.room_bytes = len(call.arguments)
            self._check_open()
            self._queued_bytes += call.room_bytes
            self._calls[call.number] = call

    def _check_open(self) -> None:
        if self._failure:
            raise self._failure.with_traceback(None)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def make_room(self, calls: Iterable[Call]) -> None:
        for call in calls if self._queued_bytes else ():
            with self._lock:
                self._queued_bytes -= call.room_bytes
                call.room_bytes = 0
                self._room.notify_all()

    def get(self, number: int) -> Call | None:
        return self._calls.get(number)

    def remove(self, number: int) -> None:
        if (call := self._calls.pop(number, None)) and call.room_bytes:
            self.make_room([call])

    def settle(self, call: Call, result: Any = None, error: BaseException | None = None) -> None:
        self.remove(call.number)
        if call.future.claim():
            if error is None:
                call.future.set_result(result)
            else:
                call.future.set_exception(error)

    def close(self, *, cancel: bool) -> None:
        with self._lock:
            self._is_closed = True
            calls = list(self._calls.values()) if cancel else []
        for call in reversed(calls):  # the last first, before a worker takes them
            call.future.cancel()

    def fail_all(self, error: BaseException) -> None:
        with self._lock:
            if not self._is_closed:
                self._failure = error
            calls = list(self._calls.values())
        for call in calls:
            self.settle(call, error=error)
