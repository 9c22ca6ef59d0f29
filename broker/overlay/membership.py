"""The leader's list of its followers: who hangs where in the tree, and who has fallen silent.

No I/O: events and the time come in, and decisions go out.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from nestor.broker.overlay.packets import MISSED_HEARTBEATS, Hello, Packet
from nestor.protocol.settings import Settings


@dataclass(slots=True, eq=False)
class Broker:
    id: int
    hello: Hello  # its latest
    parent: "Broker | None"  # None is the leader
    heard_at: float
    session: int = 0  # 0 between sessions
    sent: int = 0
    received: int = 0
    silent: bool = False
    leaving: bool = False

    @property
    def node(self) -> str:
        return self.hello.node

    def ancestors(self) -> "list[Broker]":
        """Nearest first."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []


class Overdue(NamedTuple):
    silent: list[Broker]  # newly so
    expired: list[Broker]  # and so no longer members


class Membership:
    def __init__(self, settings: Settings, own_node: str, epoch: int, now: float) -> None:
        self.by_node: dict[str, Broker] = {}
        self._by_id: dict[int, Broker] = {}
        self._settings = settings
        self._own_node = own_node
        self._numbers = count((epoch << 32) + 1)  # for brokers and sessions; never reused
        self._children: Counter[Broker | None] = Counter()
        self._checked_at = now

    def is_taken(self, hello: Hello) -> bool:
        """Another broker has this node, and may have tasks on it until it leaves or expires."""
        known = self.by_node.get(hello.node)
        return hello.node == self._own_node or bool(known and known.hello.token != hello.token)

    def admit(self, hello: Hello, now: float) -> Broker | None:
        """Begin a new session, unless a later Hello has overtaken this one."""
        broker = self.by_node.get(hello.node)
        if broker is None:
            broker = Broker(next(self._numbers), hello, self._parent_with_room(now), now)
            self.by_node[hello.node] = self._by_id[broker.id] = broker
            self._children[broker.parent] += 1
        elif hello.sent_at <= broker.hello.sent_at:
            return None
        else:
            ancestors = (up for up in broker.ancestors() if up.hello.address != hello.failed_route)
            self._move(broker, next((up for up in ancestors if self._can_relay(up, now)), None))
        broker.hello, broker.heard_at, broker.session = hello, now, next(self._numbers)
        broker.sent = broker.received = 0
        return broker

    def sender(self, packet: Packet) -> Broker | None:
        """The broker whose current session the packet belongs to."""
        broker = self._by_id.get(packet.broker)
        return broker if broker and broker.session == packet.session else None

    def accept(self, broker: Broker, packet: Packet, now: float) -> bool:
        """False if packets were lost before this one, which ends the session."""
        broker.received += 1
        if packet.sequence != broker.received:
            broker.session = 0
            return False
        broker.heard_at = now
        return True

    def remove(self, broker: Broker) -> None:
        """Its children are listed under its parent, where their next Hello will put them."""
        for other in self.by_node.values():
            if other.parent is broker:
                self._move(other, broker.parent)
        self._children[broker.parent] -= 1
        del self.by_node[broker.node], self._by_id[broker.id], self._children[broker]

    def check(self, now: float) -> Overdue:
        """Call this at least once a heartbeat."""
        heartbeat_seconds = self._settings.heartbeat_seconds
        # While we were paused ourselves, the others' silence proves nothing.
        paused_seconds = max(0.0, now - self._checked_at - heartbeat_seconds)
        self._checked_at = now
        overdue = Overdue([], [])
        for broker in list(self.by_node.values()):
            broker.heard_at = min(now, broker.heard_at + paused_seconds)
            if now - broker.heard_at > self._settings.expiry_seconds:
                self.remove(broker)
                overdue.expired.append(broker)
            elif now - broker.heard_at > MISSED_HEARTBEATS * heartbeat_seconds:
                if not broker.silent:
                    overdue.silent.append(broker)
                broker.silent = True
        return overdue

    def _parent_with_room(self, now: float) -> Broker | None:
        """The earliest broker with room, which fills the tree level by level."""
        width = self._settings.fan_out
        if self._children[None] < width:
            return None
        with_room = (up for up in self.by_node.values() if self._children[up] < width)
        return next((up for up in with_room if self._can_relay(up, now)), None)

    def _can_relay(self, broker: Broker, now: float) -> bool:
        # One that was cut off together with the asker has missed at least two heartbeats.
        recent = now - broker.heard_at < 2 * self._settings.heartbeat_seconds
        return recent and not broker.leaving

    def _move(self, broker: Broker, parent: Broker | None) -> None:
        self._children[broker.parent] -= 1
        self._children[parent] += 1
        broker.parent = parent
