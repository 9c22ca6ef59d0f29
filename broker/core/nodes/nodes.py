"""Which nodes the instance has, the graph that they make, and which may be given work."""

from collections.abc import Sequence
from functools import partial

from nestor.broker.core.model.node import Node
from nestor.broker.core.model.state import State
from nestor.protocol.errors import RefusedError
from nestor.protocol.orders import ReturnStandby
from nestor.resources.allocation import Allocation
from nestor.resources.assembly import assemble
from nestor.resources.graph import NODE, ResourceGraph, Vertex

REFUSAL_PAUSE_SECONDS = 0.5


class Nodes:
    def __init__(
        self, state: State, machine: ResourceGraph | None, drained: dict[str, str]
    ) -> None:
        self.drained = drained  # with the reason
        self.graph_is_stale = False
        self.withheld = Allocation()  # of a child's grant, as it is being given back
        self._state = state
        self._machine = machine  # as the user has described it
        self._on_record: list[str] = []

    @property
    def lost(self) -> list[str]:
        return [name for name, node in self._state.nodes.items() if node.is_lost]

    def is_ready(self, name: str) -> bool:
        """Whether the node's broker is here, and that is on record."""
        node = self._state.nodes.get(name)
        return node is not None and node.is_present and node.is_on_record

    def arrive(self, vertex: Vertex) -> None:
        state, known = self._state, self._state.nodes.get(vertex.name)
        if known is None or not known.is_present:
            state.nodes[vertex.name] = Node(vertex)
            self._on_record, self.graph_is_stale = [], True
            if state.is_open:
                state.record("node-joined", vertex.name)

    def graph_of(self, vertices: Sequence[Vertex]) -> ResourceGraph:
        """What the instance could use if it had just these nodes."""
        settings, granted = self._state.settings, self._state.granted
        if granted is None:
            with_cores = [vertex for vertex in vertices if vertex.cores]
            return assemble(with_cores, self._machine, dict(settings.resources), settings.io)
        graph = granted.without(self.withheld) if self.withheld else granted
        names = {vertex.name for vertex in vertices}
        kept = {name: v for name, v in graph.vertices.items() if v.type != NODE or name in names}
        if len(kept) == len(graph.vertices):
            return graph
        return ResourceGraph(kept.values(), (edge for edge in graph.edges if edge.source in kept))

    def update_graph(self) -> None:
        state, self.graph_is_stale = self._state, False
        present = [node for node in state.nodes.values() if node.is_present]
        graph = self.graph_of([node.vertex for node in present])
        state.overhanging = state.dispatcher.reshape(graph)
        state.slots.clear()
        for node in present:
            self.update_use(node)
        names = [node.name for node in present]
        if names != self._on_record:
            # No node gets work before the next leader would know to wait for its inventory.
            self._on_record = state.changes.rows.facts["brokers"] = names
            state.after_commit(partial(self._note_on_record, present))

    def _note_on_record(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.is_on_record = True
            self.update_use(node)

    def update_use(self, node: Node) -> None:
        """Keep work off a node while there is any reason to."""
        state, dispatcher, name = self._state, self._state.dispatcher, node.name
        if state.nodes[name] is not node or name not in dispatcher.graph.vertices:
            return
        is_closed = node.is_in_doubt or name in self.drained
        if is_closed and name not in dispatcher.drained:
            dispatcher.drain(name)
            state.send(name, ReturnStandby())
        elif not is_closed and name in dispatcher.drained:
            dispatcher.undrain(name)

    def set_silent(self, name: str, is_silent: bool) -> None:
        if node := self._state.nodes.get(name):
            node.is_silent = is_silent
            self.update_use(node)

    def on_refusal(self, node: Node) -> None:
        """A launcher that is ending, or has no lease, sends back each attempt that it is given."""
        if not node.is_refusing:
            self._set_refusing(node, True)
            moment = self._state.now + REFUSAL_PAUSE_SECONDS
            self._state.timers.at(moment, partial(self._set_refusing, node, False))

    def _set_refusing(self, node: Node, is_refusing: bool) -> None:
        node.is_refusing = is_refusing
        self.update_use(node)

    def set_drained(self, names: Sequence[str], reason: str | None) -> None:
        """Drain nodes, or undrain them if there is no reason. This outlasts the leader."""
        state = self._state
        for name in names:
            if name not in state.nodes and name not in self.drained:
                raise RefusedError(f"there is no node {name!r}; `nestor resources` lists the nodes")
        for name in names:
            if reason is None:
                self.drained.pop(name, None)
                state.record("node-undrained", name)
            else:
                self.drained[name] = reason
                state.record("node-drained", f"{name}: {reason}")
            if node := state.nodes.get(name):
                node.is_suspect = False
                self.update_use(node)
        state.changes.rows.facts["drained"] = dict(self.drained)
