"""An instance as one leader runs it: the plain state, and every feature around it."""

from collections.abc import Mapping
from typing import NamedTuple

from nestor.broker.core.child.child import Child
from nestor.broker.core.client_jobs import ClientJobs
from nestor.broker.core.fan_out.borrower import Borrower
from nestor.broker.core.fan_out.lender import Lender
from nestor.broker.core.jobs import control, scheduling
from nestor.broker.core.jobs.output_paths import OutputPaths
from nestor.broker.core.model.state import State
from nestor.broker.core.model.timers import Timer
from nestor.broker.core.nodes.health import NodeHealth
from nestor.broker.core.nodes.nodes import Nodes
from nestor.broker.core.parent.children import ChildBrokers
from nestor.broker.core.parent.grants import Grants
from nestor.broker.core.parent.grow import GrowRequests
from nestor.broker.core.parent.reclaim import Reclaims
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import Holdings
from nestor.protocol.replies import Info
from nestor.protocol.settings import Settings
from nestor.resources.graph import ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher
from nestor.storage.epoch import Epoch


class Setup(NamedTuple):
    """What a leader has found out before it makes its core."""

    settings: Settings
    epoch: Epoch
    own_node: Vertex
    other_nodes: tuple[str, ...] = ()  # that are expected to join
    is_restart: bool = False  # of the leader alone, under the same supervisor
    lease_is_over: bool = False  # of the last owner, whose brokers have therefore no tasks left
    end_time: float | None = None  # of a root
    machine: ResourceGraph | None = None  # as the user has described a root's
    holdings: Holdings | None = None  # of a child
    child_brokers: ChildBrokers = ChildBrokers(b"python", listen=False)
    host: str = ""  # this and the two below are only for `info`
    pid: int = 0
    supervisor_pid: int = 0
    resume_advice: str = ""


class Instance:
    def __init__(self, setup: Setup, now: float) -> None:
        """Raises RefusedError if the settings name resources or a plugin that cannot be used."""
        settings, epoch, own_node = setup.settings, setup.epoch, setup.own_node
        self.setup = setup
        self.state = state = State(settings, Dispatcher(ResourceGraph(())), epoch.number, now)
        self.command = epoch.command
        self.was_stopped_by_command = False
        self.has_reached_its_end = False
        self._end_timer: Timer | None = None
        state.hooks.horizon_moved.append(self._on_horizon_moved)

        self.nodes = nodes = Nodes(state, setup.machine, epoch.drained)
        self.health = NodeHealth(state, nodes)
        self.client_jobs = ClientJobs(state)
        self.output_paths = OutputPaths()
        self.child = setup.holdings and Child(state, nodes, setup.holdings, own_node.name)
        self.grants = Grants(state, setup.child_brokers)
        self.grow_requests = GrowRequests(state, nodes, self.grants, self.child)
        self.reclaims = Reclaims(state, self.grants, self.grow_requests)
        self.lender = Lender(state)
        if self.child and settings.is_worker:
            self.borrower = Borrower(state, self.lender, self.child.grant.attempt, epoch.number)

        state.dispatcher.reshape(nodes.graph_of([own_node]))
        self._load_plugins(epoch.plugins)
        if setup.end_time is not None and not self.child:
            control.set_horizon(state, settings.stop_time(epoch.started_at, setup.end_time))

    def advance(self) -> None:
        """Act on all that has happened since the last turn."""
        state = self.state
        if self.nodes.graph_is_stale:
            self.nodes.update_graph()
        if self.lender.fan_outs:
            self.lender.advance()
        self.health.advance()
        if state.may_start_jobs:
            for decision in scheduling.schedule(state):
                self.grow_requests.on_decision(decision)
            if self.grants.elastic:
                self.reclaims.advance()
        if state.overhanging:
            state.overhanging = [run for run in state.overhanging if run.owner.run is run]
        if self.grow_requests.undecided:
            self.grow_requests.advance()
        if self.child:
            self.child.advance()
        if self.grants.launching:
            self.grants.advance()

    def on_command_ended(self, status: int) -> None:
        # One that ends while the instance stops was cut off, whatever it says.
        if self.command.status is None and not self.state.is_stopping:
            self.command = self.command._replace(status=status)
            self.state.changes.rows.facts["command"] = self.command
            self.state.changes.is_urgent = True

    def info(self) -> Info:
        state, setup, plugins = self.state, self.setup, self.state.dispatcher.plugins
        phase = "stopping" if state.is_stopping else "running" if state.is_open else "starting"
        return {
            "uri": state.state_dir.uri(),
            "state_dir": str(state.state_dir.path),
            "state": phase,
            "epoch": setup.epoch.number,
            "pid": setup.pid,
            "supervisor_pid": setup.supervisor_pid,
            "host": setup.host,
            "depth": state.settings.depth,
            "nodes": [node.name for node in state.dispatcher.graph.nodes],
            "lost_nodes": self.nodes.lost,
            "drained": dict(self.nodes.drained),
            "scheduler": plugins["scheduler"],
            "placement": plugins["placement"],
            "predictor": plugins["predictor"],
            "started_at": setup.epoch.started_at,
            "end_time": self.child.grant.holdings.end_time if self.child else setup.end_time,
            "health": str(state.storage_failure) if state.storage_failure else state.plugin_fault,
        }

    def save_description(self) -> None:
        """For those who read the instance after it has ended."""
        dispatcher = self.state.dispatcher
        self.state.changes.rows.facts |= {
            "info": self.info(),
            "resources": dispatcher.usage(),
            "graph": dispatcher.graph.pack(),
        }

    def _load_plugins(self, plugins: Mapping[str, str]) -> None:
        """One that an earlier run chose, and that no longer loads, must not prevent a resume."""
        for kind, spec in plugins.items():
            try:
                self.state.dispatcher.set_plugins(**{kind: spec})
            except RefusedError as error:
                if getattr(self.state.settings, kind):
                    raise
                self.state.dispatcher.faults.append(f"{error}; using the default {kind}")

    def _on_horizon_moved(self) -> None:
        timers, horizon = self.state.timers, self.state.dispatcher.horizon
        timers.cancel(self._end_timer)
        if horizon is not None:
            self._end_timer = timers.at(horizon, self._reach_end)

    def _reach_end(self) -> None:
        self.has_reached_its_end |= not self.state.is_stopping
        control.stop(self.state, "the instance reached its end")
