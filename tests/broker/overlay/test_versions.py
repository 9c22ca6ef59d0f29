"""Brokers of another version than their leader."""

import pytest
import zmq

from nestor.broker.overlay.packets import FROM_BROKER, Kind, Packet, pack_packets, unpack_packets
from nestor.protocol.curve.client import client_socket
from nestor.protocol.wire import VERSION
from nestor.storage.state_dir import parse_uri
from support.waiting import PATIENCE_SECONDS

LATER_VERSION = """
import sys
if {!r} in sys.orig_argv:
    from nestor.protocol import wire
    wire.VERSION += 1
"""


@pytest.fixture
def uri(nestor):
    return nestor.start("--emulate", "--nodes", 1, "--cores", 1, "--listen")


def refusals(nestor):
    events = nestor.json("events", "--brokers")
    return [event["detail"] for event in events if event["kind"] == "node-refused"]


def join_as_later_version(nestor, uri, process):
    (nestor.cwd / "sitecustomize.py").write_text(LATER_VERSION.format(process))
    words = ("join", uri, "--name", "guest")
    return nestor(*words, env={"PYTHONPATH": str(nestor.cwd)}, status=2).stderr


def test_a_follower_of_another_version_is_told_so_and_exits(nestor, uri):
    message = join_as_later_version(nestor, uri, "nestor.broker.follower")
    versions = f"speaks protocol {VERSION + 1} and the instance {VERSION}"
    assert f"guest: this broker {versions}" in message
    assert refusals(nestor) == [f"node0: guest {versions}"]


def test_a_join_of_another_version_is_told_so(nestor, uri):
    message = join_as_later_version(nestor, uri, "join")
    assert f"speaks protocol {VERSION + 1} and the instance {VERSION}" in message


def test_hellos_of_other_shapes_are_answered_each_time_and_noted_once(nestor, uri):
    released = ("old", "token", "tcp://127.0.0.1:1", 1.0, None, {})
    endpoint = parse_uri(uri)[0].read_endpoint()
    with (
        zmq.Context() as context,
        client_socket(context, endpoint.server_key, endpoint.client_secret) as dealer,
    ):
        dealer.rcvtimeo = PATIENCE_SECONDS * 1000
        dealer.connect(endpoint.address)
        for hello in (released, released, (99, "new", b"anything")):
            dealer.send_multipart([FROM_BROKER, pack_packets([Packet(Kind.HELLO, body=hello)])])
            answer = unpack_packets(dealer.recv_multipart()[-1])
            assert answer == [Packet(Kind.WRONG_VERSION, body=VERSION)]
    assert refusals(nestor) == [
        f"node0: old speaks protocol 1 and the instance {VERSION}",
        f"node0: new speaks protocol 99 and the instance {VERSION}",
    ]
