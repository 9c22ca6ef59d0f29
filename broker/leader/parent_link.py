"""A child's connection to its parent, of which it is an ordinary client."""

import asyncio
import os
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, NamedTuple

from nestor.broker.core.effects import AskParent
from nestor.broker.core.events import Answered
from nestor.broker.leader.leader import Leader
from nestor.protocol import operations
from nestor.protocol.errors import NestorError
from nestor.protocol.holdings import Holdings
from nestor.protocol.settings import Settings
from nestor.storage.state_dir import parse_uri

if TYPE_CHECKING:
    from nestor.api._transport.session import Session


class ParentLink(NamedTuple):
    session: "Session"
    holdings: Holdings  # as they were when this leader began
    clock_offset: float  # the grant ends by the parent's clock, whatever this host's says
    results: int  # how often the parent has recorded this child's end

    @classmethod
    async def open(cls, settings: Settings) -> "ParentLink":
        # A root does without the client, which is slow to import.
        from nestor.api._transport.session import Session
        from nestor.api._transport.waiters import LoopWaiter

        session = Session(LoopWaiter(), *parse_uri(os.environ["NESTOR_URI"]))
        attempt = int(settings.generation)
        holdings = await session.call(operations.new_leader(attempt=attempt))
        clock_offset = await session.call(operations.clock()) - time.monotonic()
        results = await session.call(operations.count_results(attempt=attempt))
        return cls(session, holdings, clock_offset, results)

    def serve(self, leader: Leader) -> None:
        questions: asyncio.Queue[AskParent] = asyncio.Queue()
        leader.carry_out(AskParent, questions.put_nowait)
        leader.spawn(self._send_in_order(leader, questions))

    async def _send_in_order(self, leader: Leader, questions: "asyncio.Queue[AskParent]") -> None:
        while True:
            question, request = await questions.get()
            try:
                leader.spawn(_pass_on(leader, question, await self.session.send(request)))
            except NestorError as error:
                leader.post(Answered(question, error=error))


async def _pass_on(leader: Leader, question: int, reply: Awaitable[Any]) -> None:
    try:
        answer = Answered(question, await reply)
    except NestorError as error:
        answer = Answered(question, error=error)
    leader.post(answer)
