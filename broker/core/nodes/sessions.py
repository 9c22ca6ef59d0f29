"""What comes from a node: the inventory that begins a session, its reports, and its loss.

No order or report is ever sent twice within a session. After any break, the leader compares the
node's inventory with what it believes, and the node repeats the reports that are not yet synced.
"""

from collections.abc import Iterable

from nestor.broker.core.jobs import ending, reports
from nestor.broker.core.model.attempt import KillReason
from nestor.broker.core.model.node import Node
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes.nodes import Nodes
from nestor.protocol import orders
from nestor.protocol.states import INTERRUPTED


def on_connected(state: State, nodes: Nodes, name: str, inventory: orders.Inventory) -> None:
    node = state.nodes[name]
    node.environments.clear()
    _drop_questions(state, node)
    held = {orders.HeldPart._make(part).attempt for part in inventory.held}
    state.send(name, orders.ReturnStandby())
    for attempt in list(node.attempts.values()):
        if attempt.id not in held:
            reports.drop_part(state, attempt, name, f"{name} did not get it")
        elif attempt.is_being_killed:
            ending.kill_parts(state, attempt)
        elif attempt.run and name in attempt.signalled_nodes:
            state.send(name, orders.Limit(attempt.id, attempt.run.time_limit))
    for hook in state.hooks.node_reconnected:
        hook(name)
    node.strays = held - state.attempts.keys() - state.unsynced
    state.orders[name] += [orders.Kill(stray, 0) for stray in sorted(node.strays)]
    nodes.update_use(node)


def on_reports(state: State, nodes: Nodes, name: str, batch: Iterable[orders.Report]) -> None:
    if (node := state.nodes.get(name)) is None:
        return
    for report in batch:
        if type(report) is orders.Answer:
            if report.question in node.questions:
                state.procedures.wake(report.question, report.body)
        elif (attempt := node.attempts.get(report.attempt)) is None:  # type: ignore[union-attr]
            if isinstance(report, orders.Ended | orders.Returned):
                _on_stray_ended(state, nodes, node, report.attempt)
        elif type(report) is orders.Started:
            reports.on_started(state, attempt, report)
        elif type(report) is orders.Ended:
            reports.end_part(state, attempt, name, report)
        elif type(report) is orders.OutputBegan:
            reports.on_output_began(state, attempt, name, report)
        elif type(report) is orders.EnterBarrier:
            reports.on_barrier(state, attempt, name, report)
        elif type(report) is orders.Returned:
            if not attempt.stands_by:
                nodes.on_refusal(node)
            reports.drop_part(state, attempt, name, None)


def _on_stray_ended(state: State, nodes: Nodes, node: Node, attempt: int) -> None:
    if attempt in node.strays:
        node.strays.remove(attempt)
        state.send(node.name, orders.Synced((attempt,)))
        nodes.update_use(node)


def on_gone(state: State, nodes: Nodes, name: str, reason: str, *, expected: bool = False) -> None:
    node = state.nodes.get(name)
    if node is None or not node.is_present:
        return
    node.is_present, node.is_lost = False, not expected
    nodes.graph_is_stale = True
    if not state.is_stopping:
        state.record("node-left" if expected else "node-lost", f"{name}: {reason}")
    if not expected:
        state.dispatcher.note_failure(name)
    why = KillReason(INTERRUPTED, f"{name} {reason}", is_loss=not expected)
    for attempt in list(node.attempts.values()):
        reports.drop_part(state, attempt, name, why.text, why)
    for attempt in state.attempts.values():  # whatever ended the node may have ended these first
        if name in attempt.nodes and attempt.outcome and attempt.outcome.suspect:
            attempt.kill_reason = attempt.kill_reason or why
    _drop_questions(state, node)


def _drop_questions(state: State, node: Node) -> None:
    for question in sorted(node.questions):
        state.procedures.wake(question)
