"""A child's line to its parent, of which it is an ordinary client. core/tenant.py decides."""

import asyncio
import contextlib
import os
import time
from collections.abc import Coroutine
from typing import Any

from nestor.api._transport.session import Session
from nestor.api._transport.waiters import LoopWaiter
from nestor.broker.core.child import own_grant
from nestor.broker.core.parent.grant import Plea, Tenant, Withdraw
from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import NestorError
from nestor.protocol.holdings import GiveBack, Grow, Holdings
from nestor.protocol.requests import Operation, Request
from nestor.protocol.settings import Settings
from nestor.resources.graph import ResourceGraph
from nestor.storage.state_dir import parse_uri

PATIENCE_SECONDS = 3.0  # with a parent, while this child is stopping
_OPERATIONS = {Grow: "grant_more", Withdraw: "withdraw", GiveBack: "take_back"}


def _request(name: str, **arguments: Any) -> Request[Any]:
    return Request(Operation(name, _request, lambda body: body), arguments)


class ParentLink:
    _leader: Leader

    def __init__(self, session: Session, attempt: int, own_view: Tenant) -> None:
        self.tenant = own_view
        self._session = session
        self._attempt = attempt

    @classmethod
    async def open(cls, settings: Settings, own_node: str) -> "ParentLink":
        session = Session(LoopWaiter(), *parse_uri(os.environ["NESTOR_URI"]))
        attempt = int(settings.generation)
        holdings = Holdings._make(await session.call(_request("move_in", attempt=attempt)))
        grant = ResourceGraph.unpack(holdings.graph)
        return cls(session, attempt, Tenant(own_node, holdings, grant))

    async def read_clock_offset(self) -> float:
        """The grant ends by the parent's clock, whatever this host's wall clock says."""
        parent_time: float = await self._session.call(_request("clock"))
        return parent_time - time.monotonic()

    def serve(self, leader: Leader) -> None:
        self._leader = leader
        self._horizon: float | None = None
        self._heed()
        leader.spawn(self._unless_orphaned(self._follow()))
        leader.spawn(self._unless_orphaned(self._send_pleas()))

    async def call(self, operation: str, **arguments: Any) -> Any:
        return await self._session.call(_request(operation, attempt=self._attempt, **arguments))

    async def was_cancelled(self) -> bool:
        with contextlib.suppress(NestorError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                return Holdings._make(await self.call("holdings")).is_cancelled
        return False

    async def report_out_of_time(self) -> None:
        with contextlib.suppress(NestorError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self.call("out_of_time")

    async def _unless_orphaned(self, duty: Coroutine[Any, Any, None]) -> None:
        try:
            await duty
        except NestorError as error:
            self._leader.lifecycle.stop(f"its parent is gone: {error}", by_signal=True)

    async def _follow(self) -> None:
        while True:
            holdings = await self.call("holdings", after=self.tenant.holdings.version)
            self._leader.now()
            own_grant.on_holdings(self._leader.state, Holdings._make(holdings))
            self._heed()

    async def _send_pleas(self) -> None:
        leader, outbox = self._leader, self.tenant.outbox
        while True:
            await leader.until(lambda: outbox)
            plea = outbox.pop(0)
            operation = _OPERATIONS[type(plea)]
            reply = await self._session.send(
                _request(operation, attempt=self._attempt, **plea._asdict())
            )
            leader.spawn(self._hear(plea, reply))

    async def _hear(self, plea: Plea, reply: Any) -> None:
        with contextlib.suppress(NestorError):  # the parent is gone, as `_follow` finds too
            refusal, holdings = await reply
            self._leader.now()
            own_grant.on_reply(self._leader.state, plea, refusal, Holdings._make(holdings))
            self._heed()

    def _heed(self) -> None:
        """Let the shell know what the core has learnt."""
        leader, holdings = self._leader, self.tenant.holdings
        leader.lifecycle.end_time = holdings.end_time
        if holdings.horizon != self._horizon:
            self._horizon = holdings.horizon
            leader.lifecycle.set_horizon(holdings.horizon)
        if not leader.state.open:
            roll_call = leader.roll_call
            known = {*roll_call.expected, *roll_call.earlier, *roll_call.heard}
            for node in known - self.tenant.grant.vertices.keys():
                roll_call.strike(node)
        leader.wake()
