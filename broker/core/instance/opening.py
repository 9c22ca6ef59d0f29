"""What a new leader does before it starts anything.

It waits for the nodes that it expects, and for the brokers of the last leader, which may still be
running attempts that the database does not know of, until each has reported or its lease is over.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from nestor.broker.core import events
from nestor.broker.core.instance.adoption import adopt
from nestor.broker.core.instance.instance import Instance
from nestor.broker.core.jobs import admission, control
from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.nodes import sessions
from nestor.protocol.errors import NestorError, StorageError
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.leader_channel import Ready
from nestor.protocol.orders import Inventory, Report
from nestor.resources.graph import Vertex

JOIN_SECONDS = 60.0


@dataclass
class _Arrival:
    """What a node has said so far."""

    vertex: Vertex
    inventory: Inventory
    reports: list[Report] = field(default_factory=list)
    is_silent: bool = False


class Opening:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._arrivals: dict[str, _Arrival] = {}
        self._gone: set[str] = set()

    def hold(self, event: events.NodeEvent) -> None:
        """Keep what a node says until the instance is open."""
        match event:
            case events.NodeConnected(vertex, inventory):
                self._arrivals[vertex.name] = _Arrival(vertex, inventory)
            case events.NodeReported(node, reports) if node in self._arrivals:
                self._arrivals[node].reports += reports
            case events.NodeSilent(node, is_silent) if node in self._arrivals:
                self._arrivals[node].is_silent = is_silent
            case events.NodeGone(node):
                self._arrivals.pop(node, None)
                self._gone.add(node)

    def run(self) -> Steps[None]:
        """Raises NestorError if a node does not join."""
        instance, state, setup = self._instance, self._instance.state, self._instance.setup
        earlier = () if setup.lease_is_over else setup.epoch.brokers
        yield from self._await(earlier, state.settings.expiry_seconds)
        expected = (setup.own_node.name, *(() if setup.is_restart else setup.other_nodes))
        if not (yield from self._await(expected, JOIN_SECONDS)):
            raise NestorError(
                f"{compress(sorted(self._missing(expected)))} did not join within "
                f"{JOIN_SECONDS:.0f} s; see {state.state_dir.logs}, and try --interface"
            )
        self._open()
        instance.save_description()
        with suppress(StorageError):  # it is open, and paused until there is room
            yield from waits.commit(state)
        must_run = instance.command.status is None and not state.is_stopping
        state.effects.append(Ready(instance.command.argv if must_run else (), instance.command.cwd))

    def _await(self, nodes: tuple[str, ...], seconds: float) -> Steps[bool]:
        state, waiting = self._instance.state, list(nodes)

        def have_come() -> bool:
            while waiting and not self._missing(waiting[-1:]):
                waiting.pop()
            return state.is_stopping or not waiting

        return waits.until(state, have_come, seconds)

    def _missing(self, nodes: Sequence[str]) -> list[str]:
        return [
            node
            for node in nodes
            if node not in self._arrivals and node not in self._gone and self._is_ours(node)
        ]

    def _is_ours(self, node: str) -> bool:
        """A child's parent may have lost a node meanwhile."""
        granted = self._instance.state.granted
        return granted is None or node in granted.vertices

    def _open(self) -> None:
        instance, setup = self._instance, self._instance.setup
        state, nodes, epoch = instance.state, instance.nodes, setup.epoch
        in_order = dict.fromkeys((setup.own_node.name, *setup.other_nodes, *self._arrivals))
        arrivals = {
            node: self._arrivals.pop(node)
            for node in in_order
            if node in self._arrivals and self._is_ours(node)
        }
        for arrival in arrivals.values():
            nodes.arrive(arrival.vertex)
        nodes.update_graph()
        admission.admit(state, epoch.intake)
        epoch.intake.jobs.clear()  # which may be very many
        inventories = {node: arrival.inventory for node, arrival in arrivals.items()}
        adopt(state, instance.grants, inventories, epoch.grants)
        instance.client_jobs.inherit(epoch.clients, exempt=instance.lender.inherit())
        state.is_open = True
        for node, arrival in arrivals.items():
            sessions.on_connected(state, nodes, node, arrival.inventory)
            sessions.on_reports(state, nodes, node, arrival.reports)
            nodes.set_silent(node, arrival.is_silent)
        if state.is_stopping:
            control.interrupt_all(state, "the instance was stopped")
