"""The leader's store: the database, and in front of it a mirror of what is synced."""

import asyncio
import sqlite3
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from nestor.kvs import fences, keyspace
from nestor.kvs.keys import Arrival, end_of
from nestor.kvs.reader import Reader
from nestor.kvs.transactions import Writer
from nestor.protocol.errors import RefusedError
from nestor.protocol.replies import ChangesPage
from nestor.protocol.requests import Envelope
from nestor.protocol.store import Admission, Commit, Step, Update
from nestor.storage.journal import Journal
from nestor.storage.receipts import Receipts


class _Transaction(NamedTuple):
    request: Envelope
    steps: Sequence[Step]
    now: float


class _Written(NamedTuple):
    commits: list[Commit]
    outcomes: list[Any]


class Store(Reader):
    def __init__(self, journal: Journal, database: sqlite3.Connection) -> None:
        super().__init__(keyspace.version(database))
        self._journal = journal
        self.read = journal.read
        self.requests = 0

    @property
    def version(self) -> int:
        return self.mirror.version

    def is_current(self, at_least: int) -> bool:
        return True

    async def load(self, keys: Sequence[str], at_least: int) -> None:
        version, entries = await self.read(
            lambda database: (keyspace.version(database), keyspace.get_some(database, keys))
        )
        if version == self.version:
            self.apply(Update(version, version, (), entries))

    async def changes(self, directory: str, cursor: int, wait: float) -> ChangesPage:
        """A page of the history, waiting this many seconds for it not to be empty."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + wait
        while True:
            query = partial(keyspace.changes, directory=directory, cursor=cursor)
            page = await self.read(query)
            if page["changes"] or clock() >= deadline:
                return page
            cursor = page["cursor"]
            if cursor == end_of(self.version):
                # The cursor moves on, or the changes of other keys would get it compacted.
                cursor = end_of(await self.next_change(directory, deadline - clock()))

    def commit(self, request: Envelope, steps: Sequence[Step], now: float) -> "asyncio.Future[Any]":
        """The version, and a result for each step. A repeat of the request only gets the same."""
        transaction = _Transaction(request, steps, now)
        return self._journal.write_together(_transact, self._publish, transaction)

    def arrive(
        self, fence: str, count: int, arrivals: Sequence[Arrival]
    ) -> "asyncio.Future[list[Admission | str]]":
        """For each, its admission or why it was refused."""
        return self._journal.write(partial(_arrive, fence, count, arrivals), self._publish)

    def give_up(self, ticket: bytes) -> "asyncio.Future[tuple[int | None, int]]":
        return self._journal.write(partial(fences.give_up, ticket=ticket), lambda outcome: outcome)

    def _publish(self, written: _Written) -> list[Any]:
        if written.commits:
            self.apply(Update(self.version, written.commits[-1][0], written.commits))
        return written.outcomes


def _transact(database: sqlite3.Connection, transactions: list[_Transaction]) -> _Written:
    writer = Writer(database)
    receipts = Receipts(database, (transaction.request for transaction in transactions))
    outcomes: list[Any] = []
    for request, steps, _ in transactions:
        if earlier := receipts.recall(request):
            outcomes.append(earlier[0])
            continue
        try:
            outcomes.append(writer.transact(steps))
        except RefusedError as error:
            outcomes.append(error)
        except (ValueError, TypeError):  # it must not fail the transactions beside it
            outcomes.append(RefusedError("a value is not valid msgpack; put another"))
        else:
            receipts.remember(request, outcomes[-1])
    receipts.save(transactions[-1].now)
    return _Written(writer.save(), outcomes)


def _arrive(
    fence: str, count: int, arrivals: Sequence[Arrival], database: sqlite3.Connection
) -> _Written:
    writer = Writer(database)
    outcomes: list[Admission | str] = []
    for arrival in arrivals:
        try:
            passed = fences.arrive(writer, fence, count, arrival)
        except RefusedError as error:
            outcomes.append(str(error))
        else:
            outcomes.append((passed is not None, passed or writer.version))
    return _Written(writer.save(), outcomes)
