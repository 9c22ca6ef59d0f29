"""Packets of every kind with wrong contents, sent with the instance's key to real brokers."""

import random

import psutil
import zmq

from nestor.api import connect
from nestor.broker.overlay.packets import FROM_BROKER, FROM_CLIENT, Kind
from nestor.protocol.wire import VERSION, pack
from nestor.storage.state_dir import parse_uri
from support.fuzz import EFFORT, altered, damaged, odd_value
from support.nodes import follower
from support.waiting import PATIENCE_SECONDS

SYNC = {"since": 0, "at_least": 0, "keys": ["a"], "wait": 0.0}
ARRIVE = {"fence": "f", "count": 2, "arrivals": [b"\x90"]}
DEEP = b"\x91" * 900 + b"\0"  # can be unpacked, but not packed again


def request(operation, arguments):
    return [VERSION, b"fuzzer", 1, 0, operation, arguments]


def garbage(rng):
    """Broker 0 has no session, so whatever is understood changes nothing."""
    asked = rng.choice([request("kvs_sync", SYNC), request("kvs_arrive", ARRIVE)])
    graph = {"cores": [], "vertices": [], "edges": []}
    hello = [VERSION, "stranger", "token", "", 1.0, None, graph]
    kind, body = rng.choice(
        [
            (Kind.HELLO, altered(hello, rng)),
            (Kind.ASK, pack(altered(asked, rng))),
            (rng.choice(list(Kind)), rng.choice([odd_value(rng), b"junk", [1, b"junk"], 1.0])),
        ]
    )
    packet = [kind, 0, 0, 0, body, 0]
    message = pack([rng.choice([packet, packet, altered(packet, rng)])])
    return message.replace(b"\0", DEEP, rng.random() < 0.1)


def test_no_packet_disturbs_a_broker(nestor):
    uri = nestor.start("--emulate", "--nodes", 2, "--cores", 1)
    endpoint, before = parse_uri(uri)[0].read_endpoint(), follower("node1")
    (port,) = (c.laddr for c in before.net_connections("tcp") if c.status == psutil.CONN_LISTEN)
    rng = random.Random(EFFORT)
    last = pack([[Kind.ASK, 0, 0, 0, pack([VERSION, b"last", 77, 0, "kvs_sync", SYNC]), 0]])
    for address, question, answer in [
        (f"tcp://{port.ip}:{port.port}", [FROM_BROKER, last], b"\x93M\xc0"),
        (endpoint.address, [FROM_CLIENT, pack(request("info", {}))], b"epoch"),
    ]:
        with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
            dealer.linger, dealer.rcvtimeo = 0, PATIENCE_SECONDS * 1000
            dealer.curve_serverkey = endpoint.server_key
            dealer.curve_secretkey = endpoint.client_secret
            dealer.curve_publickey = zmq.curve_public(endpoint.client_secret)
            dealer.connect(address)
            for data in damaged(last.replace(b"M", b"\1"), 1000):
                dealer.send_multipart([FROM_BROKER, garbage(rng)])
                dealer.send_multipart([rng.choice([FROM_BROKER, FROM_CLIENT]), data])
                while dealer.poll(0):
                    dealer.recv_multipart()
            dealer.send_multipart(question)  # its answer shows that all before it was read
            while answer not in dealer.recv_multipart()[-1]:
                pass

    with connect(uri) as client:
        assert client.submit(["true"], nodes=2).wait(PATIENCE_SECONDS).attempts == 1
        assert (client.info()["epoch"], len(client.info()["nodes"])) == (1, 2)
    assert follower("node1") == before
