"""The I/O around the core: it gives the core its events, and carries out its effects."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any, TypeVar

from nestor.broker.core import effects, events
from nestor.broker.core.core import Core, RequestFailedError
from nestor.broker.core.view import LiveView
from nestor.broker.ownership import OwnerLease
from nestor.kvs.store import Store
from nestor.protocol.errors import NestorError, RefusedError, StorageError
from nestor.protocol.settings import Settings
from nestor.storage.broker_log import LEADER_LOG, BrokerLog
from nestor.storage.journal import Journal
from nestor.storage.state_dir import StateDir

E = TypeVar("E", bound=effects.Effect)

_LAST_REPLY_SECONDS = 0.1  # for a leader that has failed to tell the client that made it fail
_TURN, _COMMIT_BEGINS = events.Turn(), events.CommitBegins()


class Leader:
    def __init__(
        self,
        core: Core,
        settings: Settings,
        node: str,
        clock_offset: float,
        database: sqlite3.Connection,
        lease: OwnerLease,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.settings = settings
        self.state_dir = StateDir(settings.state_dir)
        self.node = node
        self.log = BrokerLog(self.state_dir.logs / LEADER_LOG, node)
        self.clock_offset = self.log.clock_offset = clock_offset
        self.is_owner = lease.holds
        self.opened = asyncio.Event()
        self.journal = Journal(
            database,
            self.state_dir.database,
            check_owner=lease.check,
            begins=partial(self._handle, _COMMIT_BEGINS),
            ended=self._on_commit_ended,
        )
        self.store = Store(self.journal, database)
        self._core = core
        self._has_failed = False
        self._storage_has_failed = False
        self._tasks = tasks
        self._spawned: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._turn_is_due = False
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._ids = count(1)
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._carriers: dict[type, Callable[[Any], object]] = {}
        self.carry_out(effects.Reply, self._reply)
        self.carry_out(effects.WakeAt, self._wake_at)
        self.carry_out(effects.CommitWithin, lambda due: self.journal.commit_within(due.seconds))
        self.carry_out(effects.Write, lambda write: self.journal.add(write.rows))
        self.carry_out(effects.Transact, self._transact)
        self.carry_out(effects.Read, lambda read: self.spawn(self._read(read)))

    def carry_out(self, kind: type[E], carrier: Callable[[E], object]) -> None:
        """Say who carries out effects of one kind. All must be named before the first event."""
        self._carriers[kind] = carrier

    def now(self) -> float:
        return time.monotonic() + self.clock_offset

    def view(self) -> LiveView:
        return self._core.view(self.now())

    def post(self, event: events.Event) -> None:
        """Give the core an event now, and a turn once the other events at hand are in."""
        self._handle(event)
        self._wake()

    async def ask(self, event: Callable[[int], events.Requested | events.OutputWanted]) -> Any:
        """Post the event that is made from a new id, and return the core's reply to it."""
        id = next(self._ids)
        reply = self._replies[id] = self._loop.create_future()
        self.post(event(id))
        try:
            return await reply
        finally:
            if self._replies.pop(id, None):
                self.post(events.Abandoned(id))

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run a task until the leader ends. If it fails, so does the leader."""
        task = self._tasks.create_task(coroutine)
        self._spawned.add(task)
        task.add_done_callback(self._spawned.discard)
        return task

    def cancel_spawned(self) -> None:
        for task in self._spawned:
            task.cancel()

    def _handle(self, event: events.Event) -> None:
        if self._has_failed:
            return
        try:
            for effect in self._core.handle(event, time.monotonic() + self.clock_offset):
                self._carriers[type(effect)](effect)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """After a bug the core cannot be trusted, but the database can, so start afresh."""
        self._has_failed = True
        logging.error("the leader's core failed", exc_info=error)
        if isinstance(error, RequestFailedError):  # or its client would ask the next leader too
            refusal = NestorError(f"the leader failed at this, and restarts: {error.__cause__!r}")
            self._reply(effects.Reply(error.id, None, refusal))
        self._loop.call_later(_LAST_REPLY_SECONDS, os._exit, 1)

    def _wake(self) -> None:
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        self._turn_is_due = False
        self._handle(_TURN)

    def _wake_at(self, wake: effects.WakeAt) -> None:
        """A timer that is too early only costs a turn, so it is not moved to a later moment."""
        if self._timer and self._timer[0] <= wake.moment:
            return
        if (delay := wake.moment - self.now()) <= 0:
            self._wake()
            return
        if self._timer:
            self._timer[1].cancel()
        delay = min(max(delay, 0.001), 3600)
        self._timer = (wake.moment, self._loop.call_later(delay, self._on_timer))

    def _on_timer(self) -> None:
        self._timer = None
        self._wake()

    def _reply(self, reply: effects.Reply) -> None:
        future = self._replies.pop(reply.id, None)
        if future is None or future.done():
            return
        if reply.error:
            future.set_exception(reply.error)
        else:
            future.set_result(reply.body)

    def _on_commit_ended(self, failure: StorageError | None) -> None:
        if failure and not self._storage_has_failed:
            self.log.note("storage-failed", str(failure))
        elif self._storage_has_failed and not failure:
            self.log.note("storage-recovered", "results are saved again")
        self._storage_has_failed = failure is not None
        self.post(events.CommitEnded(failure))

    def _transact(self, effect: effects.Transact) -> None:
        def on_done(done: "asyncio.Future[None]") -> None:
            if isinstance(error := done.exception(), Exception):
                self.post(events.Answered(effect.question, error=as_nestor_error(error)))

        def on_synced(result: Any) -> None:
            self.post(events.Answered(effect.question, result))

        self.journal.write(effect.work.run, on_synced).add_done_callback(on_done)

    async def _read(self, effect: effects.Read) -> None:
        try:
            answer = events.Answered(effect.question, await self.journal.read(effect.work.run))
        except Exception as error:
            answer = events.Answered(effect.question, error=as_nestor_error(error))
        self.post(answer)


def as_nestor_error(error: Exception) -> NestorError:
    """For work outside the core, whose failure leaves nothing half changed."""
    if isinstance(error, NestorError):
        return error
    if isinstance(error, UnicodeEncodeError):
        return RefusedError("a name or key must be valid UTF-8")
    if isinstance(error, OverflowError):
        return RefusedError("a number in the request is too large")
    logging.error("a request failed", exc_info=error)
    return NestorError(f"the leader failed at this: {error!r}")
