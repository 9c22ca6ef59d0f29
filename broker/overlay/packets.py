"""What brokers send each other."""

from enum import IntEnum
from typing import Any, NamedTuple

from nestor.protocol.wire import VERSION, pack, unpack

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
    # Down, outside any session. Like HELLO, it keeps its number and its body in every version:
    WRONG_VERSION = 18  # the leader's version


class Packet(NamedTuple):
    kind: int
    broker: int = 0  # the follower that it is from or for
    session: int = 0
    sequence: int = 0
    body: Any = None
    store_version: int = 0  # going down: the node's reads must be no older than this


class Hello(NamedTuple):
    """Every later version must begin with the same two fields, so that it can be told apart."""

    version: int
    node: str
    token: str  # names one life of the follower
    address: str  # where it takes children
    sent_at: float  # by the follower's clock
    failed_route: str | None  # the address of a parent that it could not get through
    resources: Any  # its node, as a packed graph


class OtherVersion(NamedTuple):
    """What can be read of a Hello that is not of our version."""

    version: int
    node: str


class Welcome(NamedTuple):
    parent_address: str | None  # None: stay with the leader
    hello_sent_at: float
    leader_time: float


# The type of each kind's body, or the types of its parts. Other kinds have none.
_BODIES: dict[int, Any] = {
    Kind.HELLO: [int, str, str, str, float, str | None, dict],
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
    Kind.WRONG_VERSION: int,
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


def other_version(hello: object) -> OtherVersion | None:
    """None if the body of a HELLO is of our version, or of none."""
    match hello:
        case (int(version), str(node), *_) if version != VERSION:
            return OtherVersion(version, node)
        case (str(node), str(), str(), float(), _, _):  # version 1 did not name itself
            return OtherVersion(1, node)
    return None


def _is_well_formed(packet: Packet) -> bool:
    kind, broker, session, sequence, body, version = packet
    if not type(kind) is type(broker) is type(session) is type(sequence) is type(version) is int:
        return False
    if kind == Kind.HELLO and other_version(body):
        return True
    expected = _BODIES.get(kind, type(None))
    if type(expected) is not list:
        return isinstance(body, expected)
    has_its_parts = type(body) is tuple and len(body) == len(expected)
    return has_its_parts and all(map(isinstance, body, expected))
