"""What brokers send each other."""

from enum import IntEnum
from typing import Any, NamedTuple

from nestor.protocol.wire import pack, unpack

# The first frame of each message says who is speaking.
FROM_BROKER = b"B"
FROM_CLIENT = b"C"

MISSED_HEARTBEATS = 3  # after which a peer counts as silent


class Kind(IntEnum):
    # Up the tree:
    HELLO = 1  # a `Hello`; outside any session
    PING = 2  # when it was sent, by the follower's clock
    REPORTS = 3  # packed
    REQUEST = 4  # a local client's number, and its packed request
    HANG_UP = 5  # a local client's number
    LEAVING = 6  # send no more work
    LEFT = 7  # every task has ended
    # Down the tree:
    PONG = 8  # the ping's time, and the leader's
    ORDERS = 9  # packed
    REPLY = 10  # a local client's number, and the packed reply
    # Down, and out of sequence:
    WELCOME = 11  # a `Welcome`
    NAME_TAKEN = 12
    RESET = 13  # this session is over; say Hello again
    DISMISS = 14  # exit
    NUDGE = 15  # from a parent that has moved: ping now, so that the new route is learnt
    # Between a follower and the follower above it, outside any session; the asker repeats:
    ASK = 16  # a packed request to the store
    ANSWER = 17  # its packed reply


class Packet(NamedTuple):
    kind: int
    broker: int = 0  # the follower that it is from or for
    session: int = 0
    sequence: int = 0
    body: Any = None
    store_version: int = 0  # going down: the node's reads must be no older than this


class Hello(NamedTuple):
    node: str
    token: str  # names one life of the follower
    address: str  # where it takes children
    sent_at: float  # by the follower's clock
    failed_route: str | None  # the address of a parent that it could not get through
    resources: Any  # its node, as a packed graph


class Welcome(NamedTuple):
    parent_address: str | None  # None: stay with the leader
    hello_sent_at: float
    leader_time: float


# The type of each kind's body, or the types of its parts. Other kinds have none.
_BODIES: dict[int, Any] = {
    Kind.HELLO: [str, str, str, float, str | None, dict],
    Kind.PING: float,
    Kind.REPORTS: bytes,
    Kind.REQUEST: [int, bytes],
    Kind.HANG_UP: int,
    Kind.PONG: [float, float],
    Kind.ORDERS: bytes,
    Kind.REPLY: [int, bytes],
    Kind.WELCOME: [str | None, float, float],
    Kind.ASK: bytes,
    Kind.ANSWER: bytes,
}


def pack_packets(packets: list[Packet]) -> bytes:
    return pack(packets)


def unpack_packets(data: bytes) -> list[Packet]:
    """None at all if the message is damaged. Its sessions will see the gap."""
    try:
        packets = [Packet._make(fields) for fields in unpack(data)]
    except (ValueError, TypeError):
        return []
    return packets if all(map(_is_well_formed, packets)) else []


def _is_well_formed(packet: Packet) -> bool:
    kind, broker, session, sequence, body, version = packet
    if not type(kind) is type(broker) is type(session) is type(sequence) is type(version) is int:
        return False
    expected = _BODIES.get(kind, type(None))
    if type(expected) is not list:
        return isinstance(body, expected)
    has_its_parts = type(body) is tuple and len(body) == len(expected)
    return has_its_parts and all(map(isinstance, body, expected))
