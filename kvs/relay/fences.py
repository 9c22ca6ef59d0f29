"""Combines arrivals at a fence on their way up the tree.

A follower cannot know how many parties lie below it. It holds arrivals for a share of the time
since the first, so a fence costs it a few messages however many there are, and little delay.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import NamedTuple

from nestor.kvs.keys import PAGE_BYTES
from nestor.kvs.relay.cache import Spawn
from nestor.kvs.relay.upstream import Upstream
from nestor.protocol import operations
from nestor.protocol.errors import NestorError
from nestor.protocol.store import Admission

SHORTEST_HOLD_SECONDS = 0.001
LONGEST_HOLD_SECONDS = 0.1


class _Held(NamedTuple):
    arrivals: list[bytes]
    outcomes: "asyncio.Future[list[Admission | str]]"


@dataclass
class _Gathering:
    held: list[_Held] = field(default_factory=list)
    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    seen: int = 0


class Fences:
    def __init__(self, upstream: Upstream, spawn: Spawn) -> None:
        self._upstream = upstream
        self._spawn = spawn
        self._gatherings: dict[tuple[str, int], _Gathering] = {}

    async def arrive(self, fence: str, count: int, arrivals: list[bytes]) -> list[Admission | str]:
        if sum(map(len, arrivals)) >= PAGE_BYTES:
            return [*await self._send(fence, count, arrivals)]
        if (gathering := self._gatherings.get((fence, count))) is None:
            gathering = self._gatherings[fence, count] = _Gathering()
            self._spawn(self._gather(fence, count, gathering))
        gathering.held.append(held := _Held(arrivals, asyncio.get_running_loop().create_future()))
        gathering.seen += len(arrivals)
        if gathering.seen >= count:  # nobody else can come
            gathering.is_due.set()
        return await held.outcomes

    async def _gather(self, fence: str, count: int, gathering: _Gathering) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        while gathering.held:
            hold_seconds = min(max(clock() - began, SHORTEST_HOLD_SECONDS), LONGEST_HOLD_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(gathering.is_due.wait(), hold_seconds)
            await self._pass_up(fence, count, _take_page(gathering.held))
        del self._gatherings[fence, count]

    async def _pass_up(self, fence: str, count: int, batch: list[_Held]) -> None:
        arrivals = [arrival for held in batch for arrival in held.arrivals]
        try:
            outcomes = iter(await self._send(fence, count, arrivals))
        except NestorError as error:
            for held in batch:
                if not held.outcomes.done():
                    held.outcomes.set_exception(error)
            return
        for held in batch:
            own = [next(outcomes) for _ in held.arrivals]
            if not held.outcomes.done():
                held.outcomes.set_result(own)

    async def _send(self, fence: str, count: int, arrivals: list[bytes]) -> list[Admission | str]:
        return await self._upstream.ask(
            operations.kvs_arrive(fence=fence, count=count, arrivals=arrivals)
        )


def _take_page(waiting: list[_Held]) -> list[_Held]:
    taken = size_bytes = 0
    while taken < len(waiting) and size_bytes < PAGE_BYTES:
        size_bytes += sum(map(len, waiting[taken].arrivals))
        taken += 1
    page, waiting[:taken] = waiting[:taken], []
    return page
