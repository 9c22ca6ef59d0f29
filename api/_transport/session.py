"""One client's link to one instance, live or ended, and the way from there to its relatives."""

import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nestor.api._transport.connection import Connection
from nestor.api._transport.dialing import Dialer, has_ended
from nestor.api._transport.finding import is_command_of
from nestor.api._transport.waiters import Waiter
from nestor.protocol import operations
from nestor.protocol.errors import NoInstanceError, RefusedError, StoppedError
from nestor.protocol.ids import parse_id, split_path
from nestor.protocol.requests import R, Reply, Request
from nestor.protocol.states import ACTIVE, PURGED
from nestor.storage.owner import read_owner
from nestor.storage.state_dir import StateDir, parse_uri

if TYPE_CHECKING:
    from nestor.protocol.replies import Page

PageType = TypeVar("PageType", bound="Page")

_POLL_SECONDS = 0.01
_EXIT_SECONDS = 30.0  # from a leader's last reply until its supervisor lets go
_COMEBACK_SECONDS = 2.0  # for a child that has run before to be launched again


class Answer(Generic[R]):
    """A result on its way. Unlike a coroutine, it may be dropped without being awaited."""

    def __init__(self, request: Request[R], reply: Awaitable[Reply]) -> None:
        self._read_reply = request.operation.read_reply  # and not the arguments, which may be large
        self._reply = reply

    def __await__(self) -> Generator[Any, None, R]:
        return self._read_reply((yield from self._reply.__await__()).result())


class Session:
    def __init__(self, waiter: Waiter, state_dir: StateDir, hint: str | None = None) -> None:
        self.waiter = waiter
        self.state_dir = state_dir
        self.uri = state_dir.uri(hint)
        self.is_command = is_command_of(state_dir)
        self.was_named_ended = False  # the user chose it, and it had ended by then
        self._dialer = Dialer(state_dir, hint)
        self._dialing = threading.Lock()
        self._connection: Connection | None = None
        self._relatives: dict[str, Session] = {}

    @property
    def live(self) -> bool:
        return self._connection is not None and self._connection.is_open

    async def connect(self) -> Connection | None:
        """None if the instance has ended. It may have been resumed by the next time."""
        return self._connection if self.live else await self.waiter.offload(self._dial)

    def _dial(self) -> Connection | None:
        with self._dialing:
            if not self.live:
                stream = self._dialer.dial()
                self._connection = Connection(self._dialer, stream) if stream else None
            return self._connection

    async def send(self, request: Request[R]) -> Awaitable[R]:
        """Send a request that only a live instance can answer, without awaiting its reply."""
        if not (connection := await self.connect()):
            raise has_ended(self.state_dir)
        return Answer(request, self._post(connection, request))

    async def call(self, request: Request[R]) -> R:
        return await (await self.send(request))

    async def ask(self, request: Request[R]) -> R:
        """Like `call`, for what the state directory can answer once the instance has ended."""
        if connection := await self.connect():
            try:
                return request.read(await self._post(connection, request))
            except NoInstanceError:
                if not await self.await_end(_EXIT_SECONDS):
                    raise
        from nestor.api._transport.ended import answer  # SQLite is slow to import

        return await self.waiter.offload(partial(answer, self.state_dir, request))

    async def pages(self, request: Request[PageType]) -> AsyncIterator[PageType]:
        """The reply to a request, and every page that follows it."""
        while True:
            yield (page := await self.ask(request))
            if page["next"] is None:
                return
            request = Request(request.operation, request.arguments | {"start": page["next"]})

    def _post(self, connection: Connection, request: Request[Any]) -> Awaitable[Reply]:
        deliver, reply = self.waiter.expect()
        connection.send(request, deliver)
        return reply

    async def await_end(self, timeout_seconds: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout_seconds
        while self.live and time.monotonic() < deadline:
            await self.waiter.sleep(_POLL_SECONDS)
        return not self.live

    def close(self) -> None:
        while self._relatives:
            self._relatives.popitem()[1].close()
        if self._connection:
            self._connection.close()

    def children(self) -> list[int]:
        """The jobs that have run as children."""
        folder = self.state_dir.children
        jobs = map(int, filter(str.isdecimal, os.listdir(folder) if folder.is_dir() else ()))
        return [job for job in sorted(jobs) if read_owner(self.state_dir.child(job)).number]

    async def walk(self, path: str) -> "Session":
        """The instance at a path such as `12/3` or `..`, once it has started."""
        session = self
        for step in path.split("/"):
            if step == "..":
                session = await session._parent()
            elif step not in ("", "."):
                session = await session._child(step)
        return session

    async def locate(self, job: str) -> tuple["Session", str, str]:
        """A job's instance, the prefix that leads there, and its id there."""
        path, local = split_path(job)
        parse_id(local)
        return await self.walk(path), path and f"{path}/", local

    async def group(self, jobs: Iterable[str]) -> list[tuple["Session", str, list[str]]]:
        """Like `locate`, with the ids of each instance together."""
        by_path: dict[str, list[str]] = {}
        for path, local in map(split_path, jobs):
            parse_id(local)
            by_path.setdefault(path, []).append(local)
        return [(await self.walk(path), path and f"{path}/", ids) for path, ids in by_path.items()]

    def delegations(
        self, elements: Iterable[tuple[str, tuple[int, int] | None]]
    ) -> list[tuple["Session", str]]:
        """From elements with their runners: the workers to ask, and the elements' ids there."""
        indexes: dict[tuple[int, int], list[str]] = {}
        for element, runner in elements:
            if runner:
                indexes.setdefault(runner, []).append(element.partition("_")[2])
        return [
            (self.relative(self.state_dir.child(worker)), f"{array}_[{','.join(own)}]")
            for (worker, array), own in indexes.items()
        ]

    def relative(self, state_dir: StateDir) -> "Session":
        key = str(state_dir.path)
        return self._relatives.get(key) or self._relatives.setdefault(
            key, Session(self.waiter, state_dir)
        )

    def twin(self, waiter: Waiter) -> "Session":
        """A session of its own to the same instance, which is closed with this one."""
        twin = self._relatives[os.urandom(8).hex()] = Session(waiter, *parse_uri(self.uri))
        return twin

    async def _parent(self) -> "Session":
        if (state_dir := self.state_dir.parent()) is None:
            raise RefusedError("this instance is a root and has no parent; leave out `..`")
        parent = self.relative(state_dir)
        await parent.connect()
        return parent

    async def _child(self, step: str) -> "Session":
        job, *elements = parse_id(step)
        if elements != [None, ()]:
            raise RefusedError(f"{step} is an element, not a child; name a job of `nestor batch`")
        child = self.relative(self.state_dir.child(job))
        while not await child.connect():
            (record,) = (await self.ask(operations.status(jobs=[job])))["jobs"]
            if record["reason"] == PURGED:
                raise RefusedError(f"job {job} was purged, and with it any instance that it was")
            if not record["is_child"]:
                raise RefusedError(f"job {job} is not a child; only `batch` and `alloc` make one")
            has_run = child.state_dir.database.exists()
            if record["state"] not in ACTIVE or not self.live:
                if has_run:
                    break
                why = record["reason"] or record["state"]
                raise NoInstanceError(f"child {job} never started ({why}); see `nestor logs {job}`")
            if record["state"] == "pending":
                try:
                    await self.call(operations.await_child(job=job, timeout=_COMEBACK_SECONDS))
                except StoppedError:
                    continue
                if has_run and (await self.ask(operations.status(jobs=[job])))["jobs"][0] == record:
                    break
            await self.waiter.sleep(2 * _POLL_SECONDS)
        return child
