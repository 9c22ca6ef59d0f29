"""Reads that any broker answers from its mirror. Leader and follower differ in how they fill it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from nestor.kvs.keys import ROOT, enclosing
from nestor.kvs.mirror import Mirror
from nestor.protocol.store import Stored, Update


class Reader(ABC):
    def __init__(self, version: int = 0) -> None:
        self.mirror = Mirror(version)
        self._waiters: dict[str, set[asyncio.Future[int]]] = {}

    @abstractmethod
    def is_current(self, at_least: int) -> bool:
        """Whether the mirror may answer a reader that knows of this version."""

    @abstractmethod
    async def load(self, keys: Sequence[str], at_least: int) -> None:
        """Try to make the mirror current, with these keys in it."""

    def peek(self, key: str, at_least: int = 0) -> Stored | None:
        return self.mirror.get(key) if self.is_current(at_least) else None

    async def get(self, key: str, at_least: int = 0) -> Stored:
        while not (stored := self.peek(key, at_least)):
            await self.load([key], at_least)
        return stored

    async def wait(self, key: str, after: int, wait: float, at_least: int = 0) -> Stored | None:
        """The key, once it has been written after that version; None if `wait` seconds pass."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + wait
        while (stored := await self.get(key, at_least))[0] <= after:
            if clock() >= deadline:
                return None
            await self.next_change(key, deadline - clock())
        return stored

    async def sync(self, since: int, at_least: int, keys: Sequence[str], wait: float) -> Update:
        """For the mirror of a broker below: what it has missed, and some of the keys it wants."""
        at_least = max(since, at_least)
        is_ready = self.is_current(at_least) and all(map(self.mirror.get, keys))
        while not is_ready:
            await self.load([key for key in keys if not self.mirror.get(key)], at_least)
            is_ready = self.is_current(at_least) and (not keys or any(map(self.mirror.get, keys)))
        if wait and self.mirror.version == since:
            await self.next_change(ROOT, wait)
        return self.mirror.update_since(since, keys)

    async def next_change(self, directory: str, seconds: float) -> int:
        """Wait for a change at or below it. Returns a version up to which there was none."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[int] = loop.create_future()
        timer = loop.call_later(seconds, lambda: _settle(future, self.mirror.version))
        waiters = self._waiters.setdefault(directory, set())
        waiters.add(future)
        try:
            return await future
        finally:
            timer.cancel()
            waiters.discard(future)
            if not waiters:
                del self._waiters[directory]

    def apply(self, update: Update) -> None:
        before = self.mirror.version
        self.mirror.apply(update)
        if not self._waiters or update.version <= before:
            return
        if update.start > before:
            self._wake(self._waiters, before)
        else:
            keys = (key for _, small, large in update.commits for key in (*small, *large))
            self._wake({directory for key in keys for directory in enclosing(key)}, before)

    def _wake(self, directories: Iterable[str], version: int) -> None:
        for directory in directories:
            for future in self._waiters.get(directory, ()):
                _settle(future, version)


def _settle(future: "asyncio.Future[int]", version: int) -> None:
    if not future.done():
        future.set_result(version)
