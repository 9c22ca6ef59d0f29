"""The instance's nodes: which there are, and which may be given work."""

from functools import partial

from nestor.broker.core.model.job import Member
from nestor.broker.core.model.state import State
from nestor.protocol.errors import RefusedError
from nestor.protocol.orders import Recall
from nestor.resources.graph import Vertex


def arrive(state: State, vertex: Vertex) -> None:
    known = state.members.get(vertex.name)
    if known is None or not known.present:
        state.members[vertex.name] = Member(vertex)
        state.brokers = []
        state.graph_is_stale = True
        if state.open:
            state.record("node-joined", vertex.name)


def update_graph(state: State) -> None:
    state.graph_is_stale = False
    present = [member.vertex for member in state.members.values() if member.present]
    state.draining = state.dispatcher.reshape(state.blueprint(present))
    state.seats.clear()
    for vertex in present:
        fence(state, vertex.name)
    names = [vertex.name for vertex in present]
    if names != state.brokers:
        # No node gets work before the next leader would know to wait for its report.
        state.brokers = state.changes.rows.facts["brokers"] = names
        state.changes.once_synced.append(partial(_vouch_for, state, names))
        state.changes.urgent = True


def _vouch_for(state: State, nodes: list[str]) -> None:
    for node in nodes:
        state.members[node].on_record = True
        fence(state, node)


def fence(state: State, node: str) -> None:
    """Keep work off a node while there is any reason to."""
    member, dispatcher = state.members[node], state.dispatcher
    closed = member.in_doubt or node in state.drained
    if closed == (node in dispatcher.drained) or node not in dispatcher.graph.vertices:
        return
    if closed:
        dispatcher.drain(node)
        state.outbox[node].append(Recall())
    else:
        dispatcher.undrain(node)


def set_silent(state: State, node: str, silent: bool) -> None:
    if member := state.members.get(node):
        member.silent = silent
        fence(state, node)


def set_drained(state: State, nodes: list[str], reason: str | None) -> None:
    """Drain nodes, or undrain them if there is no reason. This outlasts the leader."""
    for node in nodes:
        if node not in state.members and node not in state.drained:
            raise RefusedError(f"there is no node {node!r}; `nestor resources` lists the nodes")
    for node in nodes:
        if reason is None:
            state.drained.pop(node, None)
            state.record("node-undrained", node)
        else:
            state.drained[node] = reason
            state.record("node-drained", f"{node}: {reason}")
        if node in state.members:
            state.members[node].on_trial = False
            fence(state, node)
    state.changes.rows.facts["drained"] = dict(state.drained)
