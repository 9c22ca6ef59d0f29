"""Group commits, off the event loop.

Two things go into each transaction: the changes that the job core has made since the last, and
the writes that requests have queued. If the disk fails, the writes fail with it and leave no
trace, while the core's changes, which describe what has already happened, are tried again.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from nestor.protocol.errors import NestorError, StorageError
from nestor.storage.database import storage_error
from nestor.storage.database_thread import Worker
from nestor.storage.jobs.rows import Rows

T = TypeVar("T")
R = TypeVar("R")
Item = TypeVar("Item")

RETRY_SECONDS = 0.5


@dataclass(slots=True)
class _Write:
    action: Callable[[sqlite3.Connection], Any] | None
    then: Callable[[Any], Any]
    future: "asyncio.Future[Any]"
    result: Any = None
    error: Exception | None = None


class Journal:
    def __init__(
        self,
        database: sqlite3.Connection,
        path: Path,
        *,
        check_owner: Callable[[], None],
        begins: Callable[[], None],
        ended: Callable[[StorageError | None], None],
    ) -> None:
        """`begins` is the last chance to `add` rows to a commit. `ended` is told if it failed."""
        self.commits = 0
        self._has_failed = False
        self._has_committed = asyncio.Event()
        self._database = database
        self._path = path
        self._begins = begins
        self._check_owner = check_owner
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._thread = Worker()
        self._batches: list[Rows] = []
        self._writes: list[_Write] = []
        self._groups: dict[object, tuple[list[Any], list[asyncio.Future[Any]]]] = {}
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, rows: Rows) -> None:
        """Write the core's rows in the next commit, and in each later one until it succeeds."""
        self._batches.append(rows)

    def write(
        self, action: Callable[[sqlite3.Connection], T], then: Callable[[T], R]
    ) -> "asyncio.Future[R]":
        """Run `action` in the next transaction, after the core's changes. Raising undoes it.

        `then` runs on the loop once that is synced, before anything else can see the new state,
        and even if the caller has stopped waiting.
        """
        return self._queue(action, then)

    def write_together(
        self,
        action: Callable[[sqlite3.Connection, list[Item]], T],
        then: Callable[[T], Sequence[Any]],
        item: Item,
    ) -> "asyncio.Future[Any]":
        """Like `write`, but one call of `action` takes all of its items in the transaction.

        `then` returns a result or an exception for each.
        """
        if action not in self._groups:
            items, futures = self._groups[action] = ([], [])
            whole = self._queue(
                lambda database: action(database, items),
                lambda result: _share_out(futures, then(result)),
            )
            whole.add_done_callback(partial(_share_failure, futures))
        items, futures = self._groups[action]
        items.append(item)
        futures.append(self._loop.create_future())
        return futures[-1]

    async def flush(self) -> None:
        """Return once every change made so far is synced."""
        await self._queue(None, lambda _: None)

    async def commit_after(self, seen: int) -> int:
        """Wait until `commits` has passed this number, and return it."""
        while self.commits == seen:
            self._has_committed.clear()
            await self._has_committed.wait()
        return self.commits

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run `query` between two transactions, so that it sees only what is synced."""
        try:
            return await self._thread.call(partial(query, self._database))
        except sqlite3.Error as error:
            raise storage_error(self._path, error) from error

    def commit_within(self, seconds: float) -> None:
        if seconds == 0 and not self._has_failed:
            self._due.set()
        elif self._timer is None:
            self._timer = self._loop.call_later(seconds or RETRY_SECONDS, self._due.set)

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            self._begins()
            writes, self._writes = self._writes, []
            self._groups.clear()
            try:
                if self._batches or any(write.action for write in writes):
                    await self._thread.call(partial(self._transact, writes))
            except (sqlite3.Error, OSError) as error:
                self._fail(writes, storage_error(self._path, error))
            else:
                self._succeed(writes)

    def close(self) -> None:
        self._thread.close()
        self._check_owner()  # closing folds the log into the database
        self._database.close()

    def _queue(
        self, action: Callable[[sqlite3.Connection], Any] | None, then: Callable[[Any], R]
    ) -> "asyncio.Future[R]":
        future = self._loop.create_future()
        self._writes.append(_Write(action, then, future))
        self._due.set()
        return future

    def _transact(self, writes: list[_Write]) -> None:
        database = self._database
        self._check_owner()
        database.execute("BEGIN")
        try:
            for batch in self._batches:
                batch.write(database)
            for write in writes:
                if write.action:
                    database.execute("SAVEPOINT request")
                    try:
                        write.result = write.action(database)
                    except (NestorError, ValueError, OverflowError) as error:
                        write.error = error
                        database.execute("ROLLBACK TO request")
                    database.execute("RELEASE request")
            self._check_owner()
            database.execute("COMMIT")
        finally:
            if database.in_transaction:
                database.execute("ROLLBACK")

    def _succeed(self, writes: list[_Write]) -> None:
        self._has_failed = False
        if self._batches or any(write.action for write in writes):
            self.commits += 1
            self._has_committed.set()
        self._batches = []
        self._ended(None)
        for write in writes:
            if write.error is None:
                result = write.then(write.result)
                if not write.future.done():
                    write.future.set_result(result)
            elif not write.future.done():
                write.future.set_exception(write.error)

    def _fail(self, writes: list[_Write], failure: StorageError) -> None:
        self._has_failed = True
        self._ended(failure)
        for write in writes:
            if not write.future.done():
                write.future.set_exception(failure)
        self.commit_within(RETRY_SECONDS)


def _share_failure(futures: "list[asyncio.Future[Any]]", whole: "asyncio.Future[None]") -> None:
    if failure := whole.exception():
        _share_out(futures, [failure] * len(futures))


def _share_out(futures: "list[asyncio.Future[Any]]", outcomes: Sequence[Any]) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
