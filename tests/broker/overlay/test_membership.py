"""The shape of the tree, and who counts as silent, with the time given by hand."""

from collections import Counter
from itertools import count

import pytest

from nestor.broker.overlay.membership import Membership
from nestor.broker.overlay.packets import Hello, Kind, Packet
from nestor.protocol.settings import Settings
from nestor.protocol.wire import VERSION

SETTINGS = Settings("state", fan_out=2, lease_seconds=10.0)  # a heartbeat is 1 s
moments = count()


def hello(node, token="first", failed_route=None):
    return Hello(VERSION, node, token, f"tcp://{node}", next(moments), failed_route, None)


def ping(membership, broker, now):
    packet = Packet(Kind.PING, broker.id, broker.session, broker.received + 1)
    assert membership.accept(membership.sender(packet), packet, now)


def lineage(broker):
    return "".join(ancestor.node for ancestor in broker.ancestors())


@pytest.fixture
def membership():
    """The leader has a and b; a has c and d; b has e and f; c has g."""
    membership = Membership(SETTINGS, "leader", epoch=1, now=0.0)
    for node in "abcdefg":
        membership.admit(hello(node), 0.0)
    return membership


def test_the_tree_fills_level_by_level():
    membership = Membership(SETTINGS._replace(fan_out=4), "leader", epoch=1, now=0.0)
    brokers = [membership.admit(hello(f"n{number}"), 0.0) for number in range(63)]
    assert Counter(len(broker.ancestors()) for broker in brokers) == {0: 4, 1: 16, 2: 43}
    assert max(Counter(broker.parent for broker in brokers).values()) == 4


def test_a_broker_keeps_its_parent_unless_it_could_not_get_through(membership):
    assert lineage(membership.admit(hello("g"), 0.5)) == "ca"
    assert lineage(membership.admit(hello("g", failed_route="tcp://c"), 0.5)) == "a"


def test_ancestors_that_fell_silent_are_passed_over(membership):
    ping(membership, membership.by_node["b"], 3.0)
    assert lineage(membership.admit(hello("g", failed_route="tcp://c"), 3.0)) == ""
    assert lineage(membership.admit(hello("e"), 3.0)) == "b"


def test_a_newcomer_is_not_put_under_a_broker_that_is_leaving(membership):
    membership.by_node["c"].leaving = True
    assert lineage(membership.admit(hello("h"), 0.0)) == "da"


def test_the_children_of_a_broker_that_left_go_to_its_parent(membership):
    membership.remove(membership.by_node["c"])
    assert lineage(membership.admit(hello("g", failed_route="tcp://c"), 0.5)) == "a"


def test_a_broker_is_silent_first_and_expires_only_after_the_lease_and_its_margin(membership):
    history = []
    for now in range(1, 15):
        for node in "bef":
            ping(membership, membership.by_node[node], now)
        silent, expired = (
            "".join(broker.node for broker in part) for part in membership.check(now)
        )
        if silent or expired:
            history.append((now, silent, expired))
    assert history == [(4, "acdg", ""), (13, "", "acdg")]


def test_a_leader_that_was_paused_blames_nobody(membership):
    assert membership.check(3600.0) == ([], [])


def test_a_gap_ends_the_session_and_its_packets_count_no_more(membership):
    broker = membership.by_node["a"]
    packet = Packet(Kind.REPORTS, broker.id, broker.session, sequence=2)
    assert not membership.accept(broker, packet, 0.0)
    assert membership.sender(packet) is None
    membership.admit(hello("a"), 0.0)
    assert membership.sender(packet._replace(sequence=1)) is None


def test_a_hello_that_was_overtaken_is_ignored(membership):
    early, late = hello("a"), hello("a")
    session = membership.admit(late, 0.0).session
    assert membership.admit(early, 0.0) is None
    assert membership.by_node["a"].session == session


def test_a_node_has_one_broker_at_a_time_and_ids_are_never_reused(membership):
    ids = {broker.id for broker in membership.by_node.values()}
    assert membership.is_taken(hello("a", token="second")) and membership.is_taken(hello("leader"))
    membership.remove(membership.by_node["a"])
    assert not membership.is_taken(hello("a", token="second"))
    ids.add(membership.admit(hello("a", token="second"), 0.0).id)
    ids.add(Membership(SETTINGS, "leader", epoch=2, now=0.0).admit(hello("a"), 0.0).id)
    assert len(ids) == 9
