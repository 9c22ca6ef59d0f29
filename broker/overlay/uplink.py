"""A follower's end of its session with the leader."""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from nestor.broker.overlay.keys import Keys
from nestor.broker.overlay.packets import MISSED_HEARTBEATS, Hello, Kind, Packet, Welcome
from nestor.broker.overlay.relay import Relay
from nestor.broker.overlay.sockets import Link, Network
from nestor.protocol.settings import Settings
from nestor.protocol.wire import VERSION
from nestor.resources.graph import ResourceGraph, Vertex

OWN_CLIENT = -1  # the follower itself, among its local clients
_CLOCK_DRIFT = 1e-4  # the most that two hosts' clocks are taken to differ in speed


class Listener(Protocol):
    def on_lease(self, until: float, clock_offset: float) -> None: ...

    def on_session_begun(self) -> None: ...

    def on_session_ended(self) -> None: ...

    def on_packet(self, packet: Packet) -> None: ...

    def on_ask(self, answer: Callable[[bytes], None], payload: bytes) -> None: ...


class Uplink:
    def __init__(
        self,
        settings: Settings,
        keys: Keys,
        host: str,
        vertex: Vertex,
        token: str,
        listener: Listener,
    ) -> None:
        self._settings = settings
        self._listener = listener
        self._network = Network(keys)
        self._relay = Relay(self._network, host, self._post, listener.on_ask)
        resources = ResourceGraph([vertex]).pack()
        self._hello = Hello(
            version=VERSION,
            node=vertex.name,
            token=token,
            address=self._relay.address,
            sent_at=-math.inf,
            failed_route=None,
            resources=resources,
        )
        self._leader_address: str | None = None
        self._parent_address: str | None = None
        self._link: Link | None = None
        self._broker = self._session = self._sent = self._received = 0
        self._pinged_at = self._heard_at = 0.0
        self._clock_offset = -math.inf

    @property
    def in_session(self) -> bool:
        return bool(self._session)

    def seek(self, leader_address: str) -> None:
        """Say Hello, unless the last one to this leader may yet be answered."""
        now = time.monotonic()
        if leader_address != self._leader_address or now - self._hello.sent_at > self._patience:
            self._leader_address = leader_address
            self._hello = self._hello._replace(sent_at=now)
            self._connect(leader_address)
            self._post(Packet(Kind.HELLO, body=self._hello))

    def beat(self) -> None:
        """Call this a few times a heartbeat, while in session."""
        now = time.monotonic()
        if now - self._heard_at > self._patience:
            self._end_session(failed_route=self._parent_address)
        elif now - self._pinged_at >= self._settings.heartbeat_seconds * 0.9:
            self._ping()

    def send(self, kind: Kind, body: Any = None) -> None:
        """Between sessions, nothing is sent."""
        if self._session:
            self._sent += 1
            self._post(Packet(kind, self._broker, self._session, self._sent, body))

    def ask(self, payload: bytes) -> None:
        """Send a request to the store of the broker above this one."""
        if self._parent_address:
            self._post(Packet(Kind.ASK, body=payload))
        else:
            self.send(Kind.REQUEST, (OWN_CLIENT, payload))

    def close(self) -> None:
        self._session = 0
        self._relay.close()
        if self._link:
            self._link.close()
        self._network.close()

    @property
    def _patience(self) -> float:
        return MISSED_HEARTBEATS * self._settings.heartbeat_seconds

    def _connect(self, address: str) -> None:
        if self._link:
            self._link.close()
        self._link = Link(self._network, address, self._on_packets, self._on_break)

    def _post(self, packet: Packet) -> None:
        if self._link:
            self._link.post(packet)

    def _ping(self) -> None:
        self._pinged_at = time.monotonic()
        self.send(Kind.PING, self._pinged_at)

    def _on_break(self) -> None:
        if self._session:
            self._end_session(failed_route=self._parent_address)

    def _on_packets(self, packets: list[Packet]) -> None:
        for packet in packets:
            if packet.kind == Kind.WELCOME:
                self._begin_session(packet, Welcome._make(packet.body))
            elif packet.kind == Kind.NUDGE:
                self._ping()
                self._relay.nudge()
            elif packet.kind in (Kind.NAME_TAKEN, Kind.WRONG_VERSION, Kind.ANSWER):
                self._listener.on_packet(packet)
            elif packet.broker != self._broker:
                self._relay.pass_down(packet)
            elif packet.kind == Kind.DISMISS:
                self._listener.on_packet(packet)
            elif self._session and packet.session == self._session:
                self._on_packet(packet)

    def _on_packet(self, packet: Packet) -> None:
        self._received += 1
        if packet.kind == Kind.RESET or packet.sequence != self._received:
            self._end_session(failed_route=None)
            return
        self._heard_at = time.monotonic()
        if packet.kind == Kind.PONG:
            self._renew(*packet.body)
        else:
            self._listener.on_packet(packet)

    def _begin_session(self, packet: Packet, welcome: Welcome) -> None:
        if self._session or welcome.hello_sent_at != self._hello.sent_at:
            return
        self._broker, self._session = packet.broker, packet.session
        self._sent = self._received = 0
        self._heard_at, self._clock_offset = time.monotonic(), -math.inf
        self._parent_address = welcome.parent_address
        if welcome.parent_address:
            self._connect(welcome.parent_address)
        self._renew(welcome.hello_sent_at, welcome.leader_time)
        self._listener.on_session_begun()
        self._ping()
        self._relay.nudge()

    def _end_session(self, failed_route: str | None) -> None:
        self._session = 0
        self._leader_address = None
        self._hello = self._hello._replace(failed_route=failed_route)
        self._listener.on_session_ended()

    def _renew(self, asked_at: float, leader_time: float) -> None:
        """The lease runs from our question, so however late the answer is, it ends in time."""
        # Each reading is too low by the answer's delay, so the highest is the best.
        aged = self._clock_offset - _CLOCK_DRIFT * self._settings.heartbeat_seconds
        self._clock_offset = max(aged, leader_time - time.monotonic())
        self._listener.on_lease(asked_at + self._settings.lease_seconds, self._clock_offset)
