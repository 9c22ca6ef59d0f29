"""How a child gives resources back: it chooses them, lets their jobs end, and tells its parent."""

from dataclasses import dataclass

from nestor.broker.core.child.own_grant import OwnGrant
from nestor.broker.core.jobs import ending, standby
from nestor.broker.core.model import waits
from nestor.broker.core.model.attempt import KillReason
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes.nodes import Nodes
from nestor.protocol import operations
from nestor.protocol.holdings import NOTHING, GiveBack
from nestor.protocol.shape import Shape
from nestor.protocol.states import INTERRUPTED
from nestor.resources.allocation import Allocation
from nestor.resources.summary import describe, everything
from nestor.scheduler_plugins.engine.dispatcher import Running


@dataclass(eq=False)
class Shrink:
    token: bytes
    shape: Shape
    seconds: float = 0
    force: bool = False  # requeue the jobs that are in the way, rather than wait for them
    idle_only: bool = False
    surplus: Allocation | None = None  # while jobs may still run on it
    is_called_off: bool = False
    is_done: bool = False
    refusal: str | None = None

    def call_off(self) -> None:
        self.is_called_off = True


class Shrinks:
    def __init__(self, state: State, nodes: Nodes, grant: OwnGrant, own_node: str) -> None:
        self.queue: list[Shrink] = []  # only the first is under way
        self.own_node = own_node
        self._state = state
        self._nodes = nodes
        self._grant = grant

    def add(self, shrink: Shrink) -> Shrink:
        """A request that is repeated joins the one under way."""
        for earlier in self.queue:
            if earlier.token == shrink.token:
                earlier.is_called_off = False
                return earlier
        self.queue.append(shrink)
        self._state.procedures.start(self._run(shrink))
        return shrink

    def advance(self) -> None:
        """Kill what is in the way of a forced shrink, the latest first and no more than that."""
        if not (self.queue and self.queue[0].force and (surplus := self.queue[0].surplus)):
            return
        runs = self._in_the_way(surplus)
        for run in reversed(runs):
            dying = [each.allocation for each in runs if each.owner.is_being_killed]
            excess = self._excess(surplus, dying)
            if not run.owner.is_being_killed and excess - run.allocation != excess:
                reason = KillReason(INTERRUPTED, "its resources were given back")
                ending.kill(self._state, run.owner, reason)

    def _run(self, shrink: Shrink) -> Steps[None]:
        yield from waits.until(self._state, lambda: self.queue[0] is shrink or shrink.is_called_off)
        if shrink.is_called_off:
            shrink.refusal = "it was called off"
        elif shrink.token in self._grant.holdings.applied:
            pass  # an earlier leader has done it
        elif (surplus := self._choose(shrink)) is None:
            shrink.refusal = (
                "the child does not have that much to spare; it keeps a core on its first node"
            )
        else:
            shrink.refusal = yield from self._give_back(shrink, surplus)
        self.queue.remove(shrink)
        shrink.is_done = True

    def _choose(self, shrink: Shrink) -> Allocation | None:
        if shrink.shape == NOTHING:
            return Allocation()
        if self._nodes.graph_is_stale:
            self._nodes.update_graph()
        return self._state.dispatcher.choose_surplus(shrink.shape, self.own_node, shrink.idle_only)

    def _give_back(self, shrink: Shrink, surplus: Allocation) -> Steps[str | None]:
        state, grant = self._state, self._grant
        shrink.surplus = surplus
        grant.withhold(surplus, shrink.token)
        standby.take_back(state)
        self._nodes.update_graph()
        yield from waits.until(state, lambda: shrink.is_called_off or self._is_unused(surplus))
        shrink.surplus = None
        refusal: str | None = "it was called off"
        # From here on it is too late to call it off, as the resources may be another job's.
        if not shrink.is_called_off:
            state.record("shrinking", describe(surplus, shrink.seconds))
            # The results of a node that is about to go must not exist on that node alone.
            yield from waits.commit_patiently(state)
            given = GiveBack(shrink.token, surplus.pack(), shrink.seconds, grant.holdings.leaders)
            request = operations.take_back(attempt=grant.attempt, given=given)
            refusal, holdings = yield from grant.ask_parent(request)
            grant.on_holdings(holdings)
        grant.withhold(Allocation(), None)
        if refusal is None:
            state.record("shrunk", f"to {describe(everything(grant.graph))}")
        return refusal

    def _is_unused(self, surplus: Allocation) -> bool:
        return not (self._state.has_strays or self._in_the_way(surplus))

    def _in_the_way(self, surplus: Allocation) -> list[Running]:
        """There are none once enough of those that share a pool have ended."""
        runs = self._overhanging()
        return runs if runs and self._excess(surplus, []) else []

    def _excess(self, surplus: Allocation, dying: list[Allocation]) -> Allocation:
        """The part of the surplus that is still in use."""
        in_use = sum((run.allocation for run in self._overhanging()), Allocation())
        excess = in_use - sum(dying, Allocation()) - (everything(self._grant.graph) - surplus)
        return excess - (excess - surplus)  # what the two have in common

    def _overhanging(self) -> list[Running]:
        return [run for run in self._state.overhanging if run.owner.run is run]
