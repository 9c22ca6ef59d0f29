"""The shell around each real core, in place of leader.py, lifecycle.py and parent_link.py."""

import asyncio
import contextlib
import sqlite3
import types
from functools import partial

from nestor.broker.core import core
from nestor.broker.core.child import own_grant
from nestor.broker.core.instance.opening import RollCall
from nestor.broker.core.jobs import admission, commits, control, reports
from nestor.broker.core.model.state import State
from nestor.broker.core.nodes import members, recovery
from nestor.broker.core.parent import requests
from nestor.broker.core.parent.grant import Tenant, Withdraw
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import GiveBack, Grow
from nestor.protocol.orders import Census
from nestor.protocol.states import FAILED, WORK_LEFT
from nestor.resources.graph import NODE, ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher
from nestor.storage.epoch import begin_epoch
from nestor.storage.schema import SCHEMA
from support.tree_simulation.clients import Client, Malleable, next_holdings
from support.tree_simulation.nodes import Broker
from support.tree_simulation.world import MACHINE

ROOT_SECONDS = 20_000
_HANDLERS = {Grow: requests.grant_more, Withdraw: requests.withdraw, GiveBack: requests.take_back}


class Instance:
    """A state directory, and whatever now runs on it."""

    def __init__(self, world, path, parent=None, job=None):
        self.world, self.path, self.parent, self.job = world, path, parent, job
        self.depth = parent.depth + 1 if parent else 0
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        self.database.executescript(SCHEMA)
        self.supervisor = self.leader = None
        self.brokers, self.clients = [], []
        world.instances[path] = self

    def child(self, settings):
        path = settings.state_dir
        return self.world.instances.get(path) or Instance(
            self.world, path, self, settings.parent_job
        )

    def supervise(self, settings, part=None):
        assert self.supervisor is None, f"{self.path} has two supervisors"
        self.supervisor = Supervisor(self, settings, part)
        return self.supervisor

    def malleable(self, part):
        return Malleable(self, part)


class Supervisor:
    def __init__(self, instance, settings, part):
        self.instance, self.settings, self.part = instance, settings, part
        self.node = part.broker.node if part else MACHINE.nodes[0].name
        self.is_stopping = False
        self.link = None  # the leader's client of its parent
        self._start_leader()

    def _start_leader(self):
        instance = self.instance
        if instance.supervisor not in (None, self) or (self.part and self.part.ended):
            return
        if instance.parent:
            self.link = Client(instance.parent)
            self.link.call(requests.move_in, self._lead, attempt=int(self.settings.generation))
        else:
            self._lead(None)

    def _lead(self, holdings):
        if isinstance(holdings, RefusedError):
            self.part.end(FAILED, 2)
        else:
            self.instance.leader = Leader(self, holdings)

    def crash_leader(self):
        self._end_leader()
        self.instance.world.after(self.instance.world.delay(), self._start_leader)

    def terminate(self):
        self.is_stopping = True
        if self.instance.leader:
            self.instance.leader.wake()

    def kill(self):
        if self.instance.supervisor is self:
            self._end_leader()
            self.instance.supervisor = None

    def _end_leader(self):
        if self.link:
            self.link.close()
        if leader := self.instance.leader:
            self.instance.leader, leader.is_alive = None, False
            leader.own.kill()
            for broker in list(self.instance.brokers):
                broker.disconnect()
            leader.hang_up(None)


class Leader:
    def __init__(self, supervisor, holdings):
        self.supervisor, self.instance = supervisor, supervisor.instance
        self.world, settings = self.instance.world, supervisor.settings
        self.generation, self.is_alive = settings.generation, True
        grant = ResourceGraph.unpack(holdings.graph) if holdings else MACHINE
        own_view = Tenant(supervisor.node, holdings, grant)
        blueprint = partial(own_grant.blueprint, own_view)
        self._inheritance = inherited = begin_epoch(
            self.instance.database, settings, self.world.now
        )
        dispatcher = Dispatcher(blueprint([]), scheduler=settings.scheduler or "easy")
        dispatcher.horizon = holdings.horizon if holdings else ROOT_SECONDS
        self.state = State(
            settings, dispatcher, blueprint, epoch=inherited.epoch, now=self.world.now, python=b"py"
        )
        self.state.tenant = own_view if holdings else None
        self._roll_call = RollCall((node.name for node in grant.nodes), inherited.brokers)
        self._roster, self._reported = {}, set()
        self._requests = []
        self._turn_is_due = self._is_writing = False
        self._wakes_at = None
        self._opens_by = self.world.now + settings.expiry_seconds
        self.world.at(self._opens_by, self.wake)
        self.own = Broker(self.instance, supervisor.node, self.generation)
        if holdings:
            self._follow(holdings)

    @property
    def is_busy(self):
        """Whether it has yet to act on something."""
        wake_at = self.state.wake_at
        return self._turn_is_due or (wake_at is not None and wake_at <= self.world.now)

    # What the handlers use

    def now(self):
        self.world.stirred.add(self.instance)
        self.state.now = self.world.now
        return self.state.now

    def wake(self):
        if not self._turn_is_due:
            self._turn_is_due = True
            self.world.after(0, self._turn)

    @types.coroutine
    def until(self, condition):
        while not condition():
            yield condition

    async def commit(self):
        self.wake()
        await self.until(lambda: not (self.state.changes or self._is_writing))

    def serve(self, client, begin, reply):
        if self.is_alive:
            self._resume(client, begin(), reply)
            self.wake()

    def hang_up(self, client):
        for request in [each for each in self._requests if client in (None, each[0])]:
            self._requests.remove(request)
            with contextlib.suppress(asyncio.CancelledError):
                request[1].throw(asyncio.CancelledError())

    def _resume(self, client, coroutine, reply):
        self.now()
        try:
            self._requests.append((client, coroutine, reply, coroutine.send(None)))
        except StopIteration as stop:
            reply(stop.value)
        except RefusedError as refusal:
            reply(refusal)

    # The overlay

    def admit(self, broker):
        return self._roster.setdefault(broker.node, broker) is broker

    def on_reports(self, broker, batch):
        self.now()
        self._reported.add(broker)
        if self.state.open:
            self._apply(broker.node, batch)
        else:
            self._roll_call.hear(Vertex(broker.node, NODE), batch)
        self.wake()

    def _apply(self, node, batch):
        for report in batch:
            if type(report) is Census:
                members.arrive(self.state, Vertex(node, NODE))
                members.set_silent(self.state, node, False)
                recovery.reconcile(self.state, node, report)
            else:
                reports.on_report(self.state, node, report)

    def on_silent(self, broker):
        self._reported.discard(broker)
        members.set_silent(self.state, broker.node, True)
        self.wake()

    def on_gone(self, broker, *, expected):
        if self.is_alive and self._roster.get(broker.node) is broker:
            del self._roster[broker.node]
            self.now()
            self._roll_call.strike(broker.node)
            recovery.lose(self.state, broker.node, "is gone", expected=expected)
            self.wake()

    # The parent

    def _ask_parent(self, handler, then, **arguments):
        def heed(result):
            self.now()
            if isinstance(result, RefusedError):
                self.supervisor.terminate()
            else:
                then(result)
            self.wake()

        self.supervisor.link.call(handler, heed, attempt=int(self.generation), **arguments)

    def _follow(self, holdings):
        own_grant.on_holdings(self.state, holdings)
        self._ask_parent(next_holdings, self._follow, after=self.state.tenant.holdings.version)

    def _plead(self, plea):
        def hear(answer):
            own_grant.on_reply(self.state, plea, *answer)

        self._ask_parent(_HANDLERS[type(plea)], hear, **plea._asdict())

    # The turn

    def _turn(self):
        self._turn_is_due, state = False, self.state
        if not self.is_alive:
            return
        self.now()
        if not state.open and self._has_heard_enough():
            self._open()
        if self.supervisor.is_stopping and not state.stopping:
            control.stop(state, "it got SIGTERM", by_signal=True)
        core.advance(state)
        while state.outbox:
            node, batch = state.outbox.popitem()
            if (broker := self._roster.get(node)) in self._reported:
                broker.down.send(partial(broker.obey, batch))
        while state.tenant and state.tenant.outbox:
            self._plead(state.tenant.outbox.pop(0))
        if state.changes and not self._is_writing:
            self._is_writing = True
            self.world.after(self.world.delay(), partial(self._write, commits.collect(state)))
        self._set_timer(state.wake_at)
        for request in [each for each in self._requests if each[3]()]:
            self._requests.remove(request)
            self._resume(*request[:3])
        if state.stopping and not (state.attempts or self._is_writing):
            self.supervisor.part.end(FAILED, WORK_LEFT)

    def _set_timer(self, moment):
        if moment is not None and not self.world.now < (self._wakes_at or 0) <= moment:
            self._wakes_at = max(moment, self.world.now + 0.001)
            self.world.at(self._wakes_at, self.wake)

    def _has_heard_enough(self):
        roll_call, own_view = self._roll_call, self.state.tenant
        for node in MACHINE.nodes if own_view else ():
            if node.name not in own_view.grant.vertices:
                roll_call.strike(node.name)
        return not (roll_call.earlier or roll_call.expected) or self.world.now >= self._opens_by

    def _open(self):
        state, roll_call = self.state, self._roll_call
        for vertex, _ in roll_call.heard.values():
            members.arrive(state, vertex)
        members.update_graph(state)
        admission.admit(state, self._inheritance.intake)
        recovery.adopt(state, roll_call.censuses, self._inheritance.grants)
        self.world.seen["adopted"] += sum(bool(each.tenancy) for each in state.attempts.values())
        state.open = True
        for vertex, batch in roll_call.heard.values():
            self._apply(vertex.name, batch)
            members.set_silent(state, vertex.name, self._roster[vertex.name] not in self._reported)
        for client in self.instance.clients:
            client.reconnect()

    def _write(self, changes):
        if self.is_alive:
            self.now()
            changes.rows.write(self.instance.database)
            self.world.seen.update((self.instance.depth, event[3]) for event in changes.rows.events)
            self.world.after(self.world.delay(), partial(self._on_synced, changes))

    def _on_synced(self, changes):
        if self.is_alive:
            self._is_writing = False
            self.now()
            commits.on_synced(self.state, changes)
            self.wake()
