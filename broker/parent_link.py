"""A child's line to its parent, of which it is an ordinary client. core/tenant.py decides."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any

from nestor.api.session import Session
from nestor.api.waiters import LoopWaiter
from nestor.broker.core import members, tenant
from nestor.broker.core.grants import NOTHING
from nestor.broker.core.model import Tenant
from nestor.broker.leader import Leader
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.holdings import Holdings
from nestor.protocol.settings import Settings
from nestor.protocol.shape import Shape
from nestor.protocol.state_dir import parse_uri
from nestor.protocol.states import CANCELLED
from nestor.resources.allocation import Allocation
from nestor.resources.graph import ResourceGraph

IDLE_SECONDS = 0.5  # an elastic child gives back what has been idle for this long
ASK_AGAIN_SECONDS = 2.0  # after a denial
PATIENCE_SECONDS = 3.0  # with a parent, while this child is stopping


class ParentLink:
    _leader: Leader

    def __init__(self, session: Session, attempt: int, own_view: Tenant) -> None:
        self.tenant = own_view
        self._session = session
        self._attempt = attempt
        self._growing = asyncio.Lock()
        self._shrinking = asyncio.Lock()

    @classmethod
    async def open(cls, settings: Settings, own_node: str) -> "ParentLink":
        session = Session(LoopWaiter(), *parse_uri(os.environ["NESTOR_URI"]))
        attempt = int(settings.generation)
        holdings = Holdings._make(await session.call("holdings", attempt=attempt))
        grant = ResourceGraph.unpack(holdings.graph)
        return cls(session, attempt, Tenant(own_node, holdings, grant))

    def serve(self, leader: Leader) -> None:
        self._leader = leader
        self._apply(self.tenant.holdings)
        leader.spawn(self._until_orphaned(self._follow))
        if self.tenant.elasticity:
            for duty in (self._grow_while_busy, self._shrink_while_idle, self._answer_recalls):
                leader.spawn(self._until_orphaned(duty))

    async def grow(
        self,
        shape: Shape,
        seconds: float = 0,
        timeout: float | None = None,
        token: bytes | None = None,
        unless: Callable[[], object] = lambda: False,
    ) -> str | None:
        """None once the resources can be used, else why they were denied."""
        leader, state = self._leader, self._leader.state
        known = set(self.tenant.grant.vertices)
        denial = await self._ask(shape, seconds, timeout, token or os.urandom(12), unless)
        if denial is None:
            new = [node.name for node in self.tenant.grant.nodes if node.name not in known]
            await leader.until(lambda: tenant.has_joined(state))
            if lost := [node for node in new if node not in self.tenant.grant.vertices]:
                return f"the broker on {lost[0]} did not start; see the logs of this child's job"
        return denial

    async def shrink(self, shape: Shape, seconds: float, *, force: bool) -> None:
        state = self._leader.state
        async with self._shrinking:
            self._leader.now()
            surplus = Allocation() if shape == NOTHING else tenant.begin_shrink(state, shape)
            if surplus is None:
                raise RefusedError("the child does not have that much to spare; it keeps one core")
            if force:
                tenant.force_shrink(state, surplus)
            await self._give_back(surplus, seconds)

    async def was_cancelled(self) -> bool:
        with contextlib.suppress(NestorError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                return Holdings._make(await self._call("holdings")).verdict == CANCELLED
        return False

    async def report_out_of_time(self) -> None:
        with contextlib.suppress(NestorError, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._call("out_of_time")

    async def _call(self, operation: str, **arguments: Any) -> Any:
        return await self._session.call(operation, attempt=self._attempt, **arguments)

    def _apply(self, packed: Any) -> None:
        leader, holdings = self._leader, Holdings._make(packed)
        leader.now()
        if holdings.version >= self.tenant.holdings.version:
            tenant.on_holdings(leader.state, holdings)
            leader.lifecycle.end_time = holdings.end_time
            if holdings.horizon != leader.state.dispatcher.horizon:
                leader.lifecycle.set_horizon(holdings.horizon)
        leader.wake()

    async def _ask(
        self,
        shape: Shape,
        seconds: float,
        timeout: float | None,
        token: bytes,
        unless: Callable[[], object],
    ) -> str | None:
        async with self._growing:
            asking = asyncio.ensure_future(
                self._call("grant_more", token=token, shape=shape, seconds=seconds, timeout=timeout)
            )
            asking.add_done_callback(lambda _: self._leader.wake())
            try:
                await self._leader.until(lambda: asking.done() or unless())
            finally:
                if not asking.done():
                    await self._call("withdraw")
                answer: tuple[str | None, Any] = await asking
                denial, holdings = answer
                self._apply(holdings)
        self._leader.state.record("grow-denied" if denial else "grown", denial or "by the parent")
        return denial

    async def _give_back(self, surplus: Allocation, seconds: float = 0) -> None:
        leader, state = self._leader, self._leader.state
        try:
            leader.wake()
            await leader.until(lambda: not state.draining)
            # The results of a node that is about to go must not exist on that node alone.
            await leader.commit()
            arguments = {"token": os.urandom(12), "allocation": surplus.pack(), "seconds": seconds}
            # Once that is sent, these resources may be another job's: nothing may cut it short.
            giving = asyncio.ensure_future(self._call("take_back", **arguments))
            try:
                await asyncio.wait([giving])
            finally:
                self._apply(await giving)
            state.record("shrunk", "the parent has taken the resources back")
        finally:
            tenant.end_shrink(state)
            members.update_graph(state)
            leader.wake()

    async def _until_orphaned(self, duty: Callable[[], Any]) -> None:
        try:
            await duty()
        except NestorError as error:
            self._leader.lifecycle.stop(f"its parent is gone: {error}", by_signal=True)

    async def _follow(self) -> None:
        while True:
            self._apply(await self._call("holdings", after=self.tenant.holdings.version))

    async def _grow_while_busy(self) -> None:
        leader, state = self._leader, self._leader.state

        def is_satisfied() -> bool:
            return not tenant.wants_more(state)

        while self.tenant.elasticity:
            await leader.until(lambda: not is_satisfied())
            unit = Shape._make(self.tenant.elasticity.unit)
            if await self._ask(unit, 0, None, os.urandom(12), is_satisfied) and not is_satisfied():
                self.tenant.was_denied = True
                leader.wake()
                await asyncio.sleep(ASK_AGAIN_SECONDS)
                self.tenant.was_denied = False

    async def _shrink_while_idle(self) -> None:
        leader, state = self._leader, self._leader.state
        while self.tenant.elasticity:
            await leader.until(lambda: state.open and tenant.idle_units(state))
            before = tenant.idle_units(state)
            await asyncio.sleep(IDLE_SECONDS)
            async with self._shrinking:
                leader.now()
                if count := min(before, tenant.idle_units(state)):
                    shape = tenant.units(Shape._make(self.tenant.elasticity.unit), count)
                    if surplus := tenant.begin_shrink(state, shape, idle_only=True):
                        await self._give_back(surplus)

    async def _answer_recalls(self) -> None:
        leader, state = self._leader, self._leader.state
        while True:
            await leader.until(
                lambda: state.open and tenant.recalled(state) and tenant.has_joined(state)
            )
            async with self._shrinking:
                leader.now()
                if surplus := tenant.begin_recall(state):
                    await self._give_back(surplus)
                    continue
            await asyncio.sleep(IDLE_SECONDS)
