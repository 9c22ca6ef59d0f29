"""The leader's end of the overlay."""

import asyncio
import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nestor.broker.core.events import NodeGone, NodeSilent
from nestor.broker.leader.leader import Leader
from nestor.broker.leader.service import Service
from nestor.broker.overlay.interfaces import LOOPBACK, choose_address
from nestor.broker.overlay.keys import ensure_keys
from nestor.broker.overlay.membership import Broker, Membership
from nestor.broker.overlay.packets import (
    FROM_CLIENT,
    Hello,
    Kind,
    OtherVersion,
    Packet,
    Welcome,
    other_version,
)
from nestor.broker.overlay.remote_clients import RemoteClients
from nestor.broker.overlay.sockets import Network, Port
from nestor.kvs.store import Store
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.orders import ORDERS, REPORTS, Order, Report
from nestor.protocol.wire import VERSION
from nestor.resources.graph import ResourceGraph, Vertex
from nestor.storage.state_dir import Endpoint

_CLIENT_LEASE_SECONDS = 5.0  # at least: a remote client pings once a second, whatever the lease


@dataclass(eq=False)
class _Session:
    broker: Broker
    vertex: Vertex
    port: Port
    route: bytes  # the child of ours that its packets last came through
    store: Store
    has_reported: bool = False
    clients: "dict[int, _RelayedClient]" = field(default_factory=dict)

    def send(self, kind: Kind, body: Any = None) -> None:
        broker = self.broker
        broker.sent += 1
        packet = Packet(kind, broker.id, broker.session, broker.sent, body, self.store.version)
        self.port.post(self.route, packet)


class _RelayedClient(NamedTuple):
    session: _Session
    number: int

    def send(self, payload: bytes) -> None:
        if self.number in self.session.clients:
            self.session.send(Kind.REPLY, (self.number, payload))


class Hub:
    def __init__(
        self,
        leader: Leader,
        service: Service,
        epoch: int,
        expected: Sequence[str],
        on_reports: Callable[[Vertex, list[Report]], None],
    ) -> None:
        settings = leader.settings
        self._leader = leader
        self._service = service
        self._on_reports = on_reports
        if settings.emulate and settings.interface is None:
            host = LOOPBACK
        else:
            host = choose_address(settings.interface, expected)
        # Every follower connects here first, and there may be thousands.
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        keys = ensure_keys(leader.state_dir)
        self._network = Network(keys)
        self._port = Port(self._network, host, self._on_packets, self._on_client)
        self._membership = Membership(settings, leader.node, epoch, time.monotonic())
        self._sessions: dict[str, _Session] = {}
        self._refused: set[OtherVersion] = set()
        self._remote_clients = RemoteClients(
            service,
            lambda identity, payload: self._port.send(identity, FROM_CLIENT, payload),
            max(settings.lease_seconds, _CLIENT_LEASE_SECONDS),
        )
        self._closed = False
        leader.state_dir.write_endpoint(
            Endpoint(
                settings.generation, self._port.address, keys.server_public, keys.client_secret
            )
        )

    async def run(self) -> None:
        settings = self._leader.settings
        while not self._closed:
            overdue = self._membership.check(time.monotonic())
            for broker in overdue.silent:
                self._leader.log.note("node-silent", f"{broker.node} has missed its heartbeats")
                self._leader.post(NodeSilent(broker.node, True))
            for broker in overdue.expired:
                reason = f"was silent for {format_duration(settings.expiry_seconds)}"
                self._on_gone(broker, reason, expected=False)
            self._remote_clients.forget_silent()
            await asyncio.sleep(min(settings.heartbeat_seconds / 2, 1.0))

    async def close(self) -> None:
        self._closed = True
        # The deepest first, while the brokers above them still relay.
        for session in sorted(self._sessions.values(), key=lambda s: -len(s.broker.ancestors())):
            session.send(Kind.DISMISS)
        self._port.close()
        self._network.close()

    def send(self, node: str, orders: list[Order]) -> None:
        session = self._sessions.get(node)
        if session and session.has_reported:  # otherwise its inventory is still to come
            session.send(Kind.ORDERS, ORDERS.pack(orders))

    def _on_client(self, identity: bytes, payload: bytes) -> None:
        self._remote_clients.receive(identity, payload)

    def _on_packets(self, route: bytes, packets: list[Packet]) -> None:
        now = time.monotonic()
        for packet in packets:
            if packet.kind == Kind.HELLO:
                if other := other_version(packet.body):
                    self._refuse(route, other)
                else:
                    self._greet(route, Hello._make(packet.body), now)
                continue
            broker = self._membership.sender(packet)
            if broker and self._membership.accept(broker, packet, now):
                session = self._sessions[broker.node]
                session.route = route
                self._on_packet(session, packet)
                continue
            if broker:
                self._leader.log.note("messages-lost", f"from {broker.node}, which starts anew")
                self._end_session(broker, self._leader.settings.lease_seconds)
            self._port.post(route, Packet(Kind.RESET, packet.broker, packet.session))

    def _refuse(self, route: bytes, other: OtherVersion) -> None:
        self._port.post(route, Packet(Kind.WRONG_VERSION, body=VERSION))
        if other not in self._refused:  # version 1 cannot read the answer, and keeps asking
            self._refused.add(other)
            detail = f"{other.node} speaks protocol {other.version} and the instance {VERSION}"
            self._leader.log.note("node-refused", detail)

    def _greet(self, route: bytes, hello: Hello, now: float) -> None:
        try:
            (vertex,) = ResourceGraph.unpack(hello.resources).nodes
        except (ValueError, TypeError, LookupError, RefusedError):
            return  # a damaged Hello is repeated, like one that was lost
        if self._membership.is_taken(hello):
            self._port.post(route, Packet(Kind.NAME_TAKEN))
            return
        if not self._leader.is_owner() or not (broker := self._membership.admit(hello, now)):
            return
        self._end_session(broker, self._leader.settings.lease_seconds)
        self._sessions[broker.node] = _Session(
            broker, vertex, self._port, route, self._leader.store
        )
        parent = broker.parent
        welcome = Welcome(
            parent.hello.address if parent else None, hello.sent_at, self._leader.now()
        )
        self._port.post(route, Packet(Kind.WELCOME, broker.id, broker.session, body=welcome))

    def _on_packet(self, session: _Session, packet: Packet) -> None:
        leader, broker = self._leader, session.broker
        match packet.kind:
            case Kind.REPORTS:
                session.has_reported = True
                self._on_reports(session.vertex, REPORTS.unpack(packet.body))
            case Kind.PING if leader.is_owner():  # a pong renews the follower's lease
                session.send(Kind.PONG, (packet.body, leader.now()))
            case Kind.REQUEST:
                number, payload = packet.body
                client = session.clients.setdefault(number, _RelayedClient(session, number))
                self._service.handle(client, payload)
            case Kind.HANG_UP if packet.body in session.clients:
                self._service.disconnect(session.clients.pop(packet.body))
            case Kind.LEAVING:
                broker.leaving = True
                leader.post(NodeSilent(broker.node, True))
            case Kind.LEFT:
                session.send(Kind.DISMISS)
                self._membership.remove(broker)
                self._on_gone(broker, "was told to leave", expected=True)
        if broker.silent and not broker.leaving:
            broker.silent = False
            leader.log.note("node-heard", f"{broker.node} is in contact again")
            leader.post(NodeSilent(broker.node, False))

    def _end_session(self, broker: Broker, client_grace_seconds: float) -> None:
        if session := self._sessions.pop(broker.node, None):
            while session.clients:
                self._service.disconnect(session.clients.popitem()[1], client_grace_seconds)
            broker.silent = True
            self._leader.post(NodeSilent(broker.node, True))

    def _on_gone(self, broker: Broker, reason: str, *, expected: bool) -> None:
        self._end_session(broker, 0.0)
        self._leader.post(NodeGone(broker.node, reason, expected))
