"""All that an instance has only if it is a child."""

from nestor.broker.core.child.elastic import Elastic
from nestor.broker.core.child.own_grant import OwnGrant
from nestor.broker.core.child.shrinks import Shrinks
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes.nodes import Nodes
from nestor.protocol.holdings import Holdings


class Child:
    def __init__(self, state: State, nodes: Nodes, holdings: Holdings, own_node: str) -> None:
        self.grant = OwnGrant(state, nodes, holdings)
        self.shrinks = Shrinks(state, nodes, self.grant, own_node)
        self.elastic = Elastic(state, nodes, self.grant, self.shrinks)

    def advance(self) -> None:
        self.elastic.advance()
        self.shrinks.advance()

    def is_at_rest(self) -> bool:
        """Whether no change is under way, or is to come, that could let a waiting job run."""
        is_changing = self.grant.pending or self.shrinks.queue or self.elastic.wants_more()
        return self.grant.has_joined and not is_changing
