"""The database's thread. A call costs about half of one through `run_in_executor`."""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Calls run one at a time, and their callers resume in the same order."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]] | None]
        self._calls = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)
        self._thread.start()

    def call(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        future = self._loop.create_future()
        self._calls.put((future, work))
        return future

    def close(self) -> None:
        """Returns once every call so far has run."""
        self._calls.put(None)
        self._thread.join()

    def _run(self) -> None:
        while call := self._calls.get():
            future, work = call
            if future.cancelled():
                continue
            try:
                self._loop.call_soon_threadsafe(_settle, future, work(), None)
            except Exception as error:
                self._loop.call_soon_threadsafe(_settle, future, None, error)


def _settle(future: "asyncio.Future[T]", result: T, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
