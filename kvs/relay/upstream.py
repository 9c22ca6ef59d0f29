"""A follower as a client of the store of the broker above it."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from itertools import count

from nestor.protocol.requests import Envelope, R, Reply, Request
from nestor.protocol.wire import VERSION, pack, unpack

REPEAT_SECONDS = 10.0  # between followers nothing tells of a lost packet


class Upstream:
    """Every request is harmless to repeat, so it is sent until it is answered."""

    def __init__(self) -> None:
        self.send: Callable[[bytes], None] | None = None  # None between sessions
        self._token = os.urandom(12)
        self._ids = count(1)
        self._unanswered: dict[int, tuple[bytes, asyncio.Future[Reply]]] = {}

    async def ask(self, request: Request[R]) -> R:
        number, name = next(self._ids), request.operation.name
        payload = pack(Envelope(VERSION, self._token, number, 0, name, request.arguments))
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._unanswered[number] = (payload, reply)
        try:
            while not reply.done():
                if self.send:
                    self.send(payload)
                await asyncio.wait([reply], timeout=REPEAT_SECONDS)
        finally:
            del self._unanswered[number]
        return request.read(reply.result())

    def on_answer(self, payload: bytes) -> None:
        reply = Reply._make(unpack(payload))
        with contextlib.suppress(KeyError, asyncio.InvalidStateError):  # the answer to a repeat
            self._unanswered[reply.id][1].set_result(reply)

    def begin_session(self, send: Callable[[bytes], None]) -> None:
        self.send = send
        for payload, _ in self._unanswered.values():
            send(payload)
