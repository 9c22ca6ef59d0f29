"""A follower's session over real sockets, with the test in the leader's place."""

import asyncio

import pytest

from nestor.broker.overlay.keys import new_keys
from nestor.broker.overlay.packets import Hello, Kind, Packet, Welcome
from nestor.broker.overlay.sockets import QUEUED_MESSAGES, Network, Port
from nestor.broker.overlay.uplink import Uplink
from nestor.protocol.settings import Settings
from nestor.resources.graph import NODE, Vertex

SETTINGS = Settings("state", lease_seconds=1000.0)
KEYS = new_keys()


class Follower:
    """Queues what an uplink tells its broker."""

    def __init__(self, name):
        self.news = asyncio.Queue()
        self.leases = []
        self.uplink = Uplink(SETTINGS, KEYS, "127.0.0.1", Vertex(name, NODE), name, self)

    def on_lease(self, until, clock_offset):
        self.leases.append(until)

    def on_session_begun(self):
        self.news.put_nowait("begun")

    def on_session_ended(self):
        self.news.put_nowait("ended")

    def on_ask(self, answer, payload):
        answer(payload)

    def on_packet(self, packet):
        self.news.put_nowait(packet.body)


class Leader:
    def __init__(self):
        self.network = Network(KEYS)
        self.inbox = asyncio.Queue()
        self.port = Port(self.network, "127.0.0.1", self._on_packets)
        self.followers, self.hellos, self.routes = {}, {}, {}

    def _on_packets(self, route, packets):
        for packet in packets:
            self.routes[packet.broker] = route
            self.inbox.put_nowait(packet)

    async def next(self, kind, broker):
        while (packet := await self.inbox.get())[:2] != (kind, broker):
            pass
        return packet

    async def admit(self, number, parent=None):
        """Broker `number` gets the session of the same number."""
        self.followers[number] = follower = Follower(f"node{number}")
        follower.uplink.seek(self.port.address)
        self.hellos[number] = hello = Hello._make((await self.next(Kind.HELLO, 0)).body)
        welcome = Welcome(parent and self.hellos[parent].address, hello.sent_at, 0.0)
        self.port.post(self.routes[0], Packet(Kind.WELCOME, number, number, body=welcome))
        assert await follower.news.get() == "begun"
        follower.first_ping = await self.next(Kind.PING, number)
        return follower

    def send(self, number, sequence, body, kind=Kind.ORDERS):
        self.port.post(self.routes[number], Packet(kind, number, number, sequence, body))


@pytest.fixture
async def leader():
    leader = Leader()
    yield leader
    for follower in leader.followers.values():
        follower.uplink.close()
    leader.port.close()
    leader.network.close()


async def test_the_lease_runs_from_the_question_and_not_from_the_answer(leader):
    follower = await leader.admit(1)
    leader.send(1, 1, (follower.first_ping.body, 0.0), Kind.PONG)
    leader.send(1, 2, b"after")
    assert await follower.news.get() == b"after"
    assert follower.leases == [leader.hellos[1].sent_at + 1000, follower.first_ping.body + 1000]


async def test_nothing_after_a_gap_is_obeyed(leader):
    follower = await leader.admit(1)
    for sequence in (1, 3, 4):
        leader.send(1, sequence, b"%d" % sequence)
    leader.send(1, 0, None, Kind.DISMISS)
    assert [await follower.news.get() for _ in range(3)] == [b"1", "ended", None]


async def test_a_middle_broker_relays_both_ways_and_its_loss_is_noticed(leader):
    middle, leaf = await leader.admit(1), await leader.admit(2, parent=1)
    assert leader.routes[2] == leader.routes[1]
    leader.send(2, 1, b"down")
    assert await leaf.news.get() == b"down" and middle.news.empty()
    middle.uplink.close()
    assert await leaf.news.get() == "ended"
    leaf.uplink.seek(leader.port.address)
    hello = Hello._make((await leader.next(Kind.HELLO, 0)).body)
    assert hello.failed_route == leader.hellos[1].address


async def test_the_queue_to_a_peer_that_does_not_read_is_bounded(leader):
    await leader.admit(1)
    # The follower shares this thread, so it reads nothing while we send.
    sent = (
        leader.port.send(leader.routes[1], b"B", bytes(1000)) for _ in range(20 * QUEUED_MESSAGES)
    )
    assert not all(sent)
