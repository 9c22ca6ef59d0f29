"""The shape of the tree, and who counts as silent, with the time given by hand."""

from collections import Counter
from itertools import count

import pytest

from nestor.broker.overlay.membership import Roster
from nestor.broker.overlay.packets import Hello, Kind, Packet
from nestor.protocol.settings import Settings
from nestor.protocol.wire import VERSION

SETTINGS = Settings("state", fan_out=2, lease_seconds=10.0)  # a heartbeat is 1 s
moments = count()


def hello(node, token="first", failed_route=None):
    return Hello(VERSION, node, token, f"tcp://{node}", next(moments), failed_route, None)


def ping(roster, broker, now):
    packet = Packet(Kind.PING, broker.id, broker.session, broker.received + 1)
    assert roster.accept(roster.sender(packet), packet, now)


def lineage(broker):
    return "".join(ancestor.node for ancestor in broker.ancestors())


@pytest.fixture
def roster():
    """The leader has a and b; a has c and d; b has e and f; c has g."""
    roster = Roster(SETTINGS, "leader", epoch=1, now=0.0)
    for node in "abcdefg":
        roster.admit(hello(node), 0.0)
    return roster


def test_the_tree_fills_level_by_level():
    roster = Roster(SETTINGS._replace(fan_out=4), "leader", epoch=1, now=0.0)
    brokers = [roster.admit(hello(f"n{number}"), 0.0) for number in range(63)]
    assert Counter(len(broker.ancestors()) for broker in brokers) == {0: 4, 1: 16, 2: 43}
    assert max(Counter(broker.parent for broker in brokers).values()) == 4


def test_a_broker_keeps_its_parent_unless_it_could_not_get_through(roster):
    assert lineage(roster.admit(hello("g"), 0.5)) == "ca"
    assert lineage(roster.admit(hello("g", failed_route="tcp://c"), 0.5)) == "a"


def test_ancestors_that_fell_silent_are_passed_over(roster):
    ping(roster, roster.by_node["b"], 3.0)
    assert lineage(roster.admit(hello("g", failed_route="tcp://c"), 3.0)) == ""
    assert lineage(roster.admit(hello("e"), 3.0)) == "b"


def test_a_newcomer_is_not_put_under_a_broker_that_is_leaving(roster):
    roster.by_node["c"].leaving = True
    assert lineage(roster.admit(hello("h"), 0.0)) == "da"


def test_the_children_of_a_broker_that_left_go_to_its_parent(roster):
    roster.remove(roster.by_node["c"])
    assert lineage(roster.admit(hello("g", failed_route="tcp://c"), 0.5)) == "a"


def test_a_broker_is_silent_first_and_expires_only_after_the_lease_and_its_margin(roster):
    history = []
    for now in range(1, 15):
        for node in "bef":
            ping(roster, roster.by_node[node], now)
        silent, expired = ("".join(broker.node for broker in part) for part in roster.check(now))
        if silent or expired:
            history.append((now, silent, expired))
    assert history == [(4, "acdg", ""), (13, "", "acdg")]


def test_a_leader_that_was_paused_blames_nobody(roster):
    assert roster.check(3600.0) == ([], [])


def test_a_gap_ends_the_session_and_its_packets_count_no_more(roster):
    broker = roster.by_node["a"]
    packet = Packet(Kind.REPORTS, broker.id, broker.session, sequence=2)
    assert not roster.accept(broker, packet, 0.0)
    assert roster.sender(packet) is None
    roster.admit(hello("a"), 0.0)
    assert roster.sender(packet._replace(sequence=1)) is None


def test_a_hello_that_was_overtaken_is_ignored(roster):
    early, late = hello("a"), hello("a")
    session = roster.admit(late, 0.0).session
    assert roster.admit(early, 0.0) is None
    assert roster.by_node["a"].session == session


def test_a_node_has_one_broker_at_a_time_and_ids_are_never_reused(roster):
    ids = {broker.id for broker in roster.by_node.values()}
    assert roster.is_taken(hello("a", token="second")) and roster.is_taken(hello("leader"))
    roster.remove(roster.by_node["a"])
    assert not roster.is_taken(hello("a", token="second"))
    ids.add(roster.admit(hello("a", token="second"), 0.0).id)
    ids.add(Roster(SETTINGS, "leader", epoch=2, now=0.0).admit(hello("a"), 0.0).id)
    assert len(ids) == 9
