"""Consent, on the child's side: living within the grant, and asking the parent for more or less.

None of this is on disk. A new leader begins from the parent's record, and its clients repeat their
requests.
"""

from dataclasses import dataclass
from typing import TypeVar

from nestor.broker.core.jobs import control
from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import sessions
from nestor.broker.core.nodes.nodes import Nodes
from nestor.protocol import operations
from nestor.protocol.errors import NestorError
from nestor.protocol.holdings import Grow, Holdings
from nestor.protocol.requests import Request
from nestor.resources.allocation import Allocation
from nestor.resources.graph import ResourceGraph
from nestor.resources.summary import describe, everything

T = TypeVar("T")

JOIN_SECONDS = 60.0  # for the broker of a new node


@dataclass(eq=False)
class PendingGrow:
    """A request to the parent for more, from when it is sent until what it brought can be used."""

    grow: Grow
    is_withdrawn: bool = False
    must_ask_again: bool = False  # it was withdrawn, but its client has come back
    is_granted: bool = False
    is_done: bool = False
    denial: str | None = None


class OwnGrant:
    def __init__(self, state: State, nodes: Nodes, holdings: Holdings) -> None:
        # The attempt that this instance is in its parent, whose id names its supervisor's life.
        self.attempt = int(state.settings.generation)
        self.holdings = holdings
        self.graph = state.granted = ResourceGraph.unpack(holdings.graph)
        self.pending: dict[bytes, PendingGrow] = {}  # by token
        self._state = state
        self._nodes = nodes
        self._leaving_token: bytes | None = None
        self._last_denial: str | None = None
        control.set_horizon(state, holdings.horizon)
        state.procedures.start(self._follow())

    @property
    def has_joined(self) -> bool:
        """Whether all of the grant can be used."""
        nodes = self._nodes
        return not nodes.graph_is_stale and all(nodes.is_ready(n.name) for n in self.graph.nodes)

    def ask_parent(self, request: Request[T]) -> Steps[T]:
        """If the parent is gone this stops the instance, and never returns."""
        try:
            return (yield from waits.ask_parent(self._state, request))
        except NestorError as error:
            control.stop(self._state, f"its parent is gone: {error}", by_signal=True)
        while True:
            yield from waits.until(self._state, lambda: False)

    def _follow(self) -> Steps[None]:
        while True:
            request = operations.holdings(attempt=self.attempt, after=self.holdings.version)
            if holdings := (yield from self.ask_parent(request)):
                self.on_holdings(holdings)

    def on_holdings(self, holdings: Holdings) -> None:
        """A version comes by `_follow`, and with the answer to the request that made it."""
        state, nodes, before = self._state, self._nodes, self.graph
        if holdings.version <= self.holdings.version:
            return
        self.holdings = holdings
        self.graph = state.granted = ResourceGraph.unpack(holdings.graph)
        nodes.graph_is_stale = True
        if self._leaving_token in holdings.applied:
            before = before.without(nodes.withheld)  # the broker of such a node signs off by itself
            self.withhold(Allocation(), None)
        for node in before.nodes:
            if node.name not in self.graph.vertices:
                sessions.on_gone(state, nodes, node.name, "was lost by the parent")
        control.set_horizon(state, holdings.horizon)

    def withhold(self, surplus: Allocation, token: bytes | None) -> None:
        """Start nothing more on these resources, until the parent has applied this token."""
        self._nodes.withheld, self._nodes.graph_is_stale = surplus, True
        self._leaving_token = token

    def grow(self, grow: Grow) -> PendingGrow:
        """A request that is repeated joins the one under way."""
        if (pending := self.pending.get(grow.token)) is None:
            pending = self.pending[grow.token] = PendingGrow(grow)
            self._state.procedures.start(self._grow(pending))
        elif pending.is_withdrawn:
            pending.is_withdrawn, pending.must_ask_again = False, True
        return pending

    def withdraw(self, pending: PendingGrow) -> None:
        """It may be granted all the same, if the parent has already decided."""
        if not (pending.is_done or pending.is_withdrawn or pending.is_granted):
            pending.is_withdrawn, pending.must_ask_again = True, False
            request = operations.withdraw(attempt=self.attempt, token=pending.grow.token)
            self._state.procedures.start(self.ask_parent(request))

    def _grow(self, pending: PendingGrow) -> Steps[None]:
        grow = pending.grow
        denial = yield from self._ask_for(grow)
        while denial and pending.must_ask_again:
            pending.must_ask_again = False
            denial = yield from self._ask_for(grow)
        if denial is None:
            pending.is_granted = True
            denial = yield from self._await_brokers()
        del self.pending[grow.token]
        pending.is_done, pending.denial = True, denial
        if denial is None:
            self._state.record("grown", f"to {describe(everything(self.graph))}")
        elif not (grow.automatic and (pending.is_withdrawn or denial == self._last_denial)):
            self._state.record("grow-denied", denial)
        if not pending.is_withdrawn:
            self._last_denial = denial

    def _ask_for(self, grow: Grow) -> Steps[str | None]:
        """The result is the reason for a no."""
        grow = grow._replace(version=self.holdings.version)
        try:
            request = operations.grant_more(attempt=self.attempt, grow=grow)
            denial, holdings = yield from waits.ask_parent(self._state, request)
        except NestorError as error:  # if the parent is gone, `_follow` stops the instance
            return str(error)
        self.on_holdings(holdings)
        return denial

    def _await_brokers(self) -> Steps[str | None]:
        """Wait until the new nodes can be used. The result says why one cannot."""
        arriving = [node.name for node in self.graph.nodes if not self._nodes.is_ready(node.name)]

        def missing() -> list[str]:
            return [name for name in arriving if not self._nodes.is_ready(name)]

        def is_decided() -> bool:
            has_lost_one = any(name not in self.graph.vertices for name in missing())
            return has_lost_one or not (missing() or self._nodes.graph_is_stale)

        yield from waits.until(self._state, is_decided, JOIN_SECONDS)
        if missing():
            return f"the broker on {missing()[0]} did not start; see this child's logs"
        return None
