"""`purge` on a live instance. Its steps take turns with the leader's own commits."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from nestor.api._transport.dialing import is_live
from nestor.broker.leader.handlers.incoming import Incoming, handled
from nestor.broker.leader.leader import Leader
from nestor.protocol import operations
from nestor.protocol.errors import StoppedError, StorageError
from nestor.protocol.operations import Ids

T = TypeVar("T")

_one_at_a_time = asyncio.Lock()


class _LiveAccess(NamedTuple):
    leader: Leader

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        self._check()
        return await self.leader.journal.read(query)

    async def write(self, action: Callable[[sqlite3.Connection], T]) -> T:
        self._check()
        return await self.leader.journal.write(action, lambda result: result)

    async def offload(self, work: Callable[[], T]) -> T:
        self._check()
        return await asyncio.to_thread(work)

    def _check(self) -> None:
        if self.leader.view().is_stopping or not self.leader.is_owner():
            raise StoppedError("the instance is stopping; purge again once it has ended")


async def purge(
    incoming: Incoming,
    *,
    jobs: Ids,
    states: Sequence[str],
    name: str | None,
    older_than: float | None,
) -> tuple[list[str], int]:
    from nestor.storage.purge.purging import Purge  # most leaders never need it

    leader = incoming.leader
    await leader.opened.wait()
    async with _one_at_a_time:
        with suppress(StorageError):  # a full disk is a good reason to purge
            await leader.journal.flush()  # what has ended by now is on record
        purging = Purge(leader.state_dir, _LiveAccess(leader), leader.now(), is_live, live=True)
        return await purging.run(jobs, states, name, older_than)


HANDLERS = dict([handled(operations.purge, purge)])
