"""A follower's read cache: a mirror that follows that of the broker above it.

While it is in use it polls for changes, so a read needs no message. Misses go up together, one
request at a time. A cache that nobody reads stops polling, and costs the leader nothing.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence
from itertools import islice
from typing import Any

from nestor.kvs.reader import Reader
from nestor.kvs.relay.upstream import REPEAT_SECONDS, Upstream
from nestor.protocol import operations
from nestor.protocol.errors import NestorError

Spawn = Callable[[Coroutine[Any, Any, None]], object]

POLL_SECONDS = REPEAT_SECONDS / 2
IDLE_SECONDS = 5.0  # without a read, after which polling stops
PAUSE_SECONDS = 0.005  # between polls, so that a burst of commits shares a message
_KEYS_A_REQUEST = 4096


class Cache(Reader):
    def __init__(self, upstream: Upstream, spawn: Spawn) -> None:
        super().__init__()
        self._upstream = upstream
        self._spawn = spawn
        self._is_following = self._is_fetching = False
        self._read_at = 0.0
        self._wanted: dict[str, None] = {}
        self._at_least = 0
        self._loaders: list[asyncio.Future[NestorError | None]] = []

    def is_current(self, at_least: int) -> bool:
        self._read_at = time.monotonic()
        return self._is_following and self.mirror.version >= at_least

    async def load(self, keys: Sequence[str], at_least: int) -> None:
        self._wanted.update(dict.fromkeys(keys))
        self._at_least = max(self._at_least, at_least)
        self._loaders.append(loaded := asyncio.get_running_loop().create_future())
        if not self._is_fetching:
            self._is_fetching = True
            self._spawn(self._fetch())
        if failure := await loaded:
            raise failure

    async def _fetch(self) -> None:
        """Those who ask meanwhile are woken with the rest, and ask again if they still need to."""
        keys = list(islice(self._wanted, _KEYS_A_REQUEST))
        failure = None
        try:
            await self._sync(keys, wait=0.0)
        except NestorError as error:
            failure = error
        else:
            if not self._is_following:
                self._is_following = True
                self._spawn(self._follow())
        loaders, self._loaders, self._wanted, self._is_fetching = self._loaders, [], {}, False
        for loaded in loaders:
            if not loaded.done():
                loaded.set_result(failure)

    async def _follow(self) -> None:
        with contextlib.suppress(NestorError):
            while self._waiters or time.monotonic() - self._read_at < IDLE_SECONDS:
                await self._sync([], wait=POLL_SECONDS)
                await asyncio.sleep(PAUSE_SECONDS)
        self._is_following = False
        self._wake(self._waiters, self.mirror.version)  # to load again, and meet the same error

    async def _sync(self, keys: list[str], wait: float) -> None:
        update = await self._upstream.ask(
            operations.kvs_sync(
                since=self.mirror.version, at_least=self._at_least, keys=keys, wait=wait
            )
        )
        self.apply(update)
