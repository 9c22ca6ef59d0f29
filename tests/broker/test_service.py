"""The leader's door, spoken to directly by a client that gets everything wrong."""

import random
import socket
import struct

import pytest

from nestor.protocol.requests import Reply, Submitted
from nestor.protocol.spec import digest
from nestor.protocol.wire import VERSION, FrameReader, frame, pack, unpack
from nestor.storage.owner import read_record
from nestor.storage.state_dir import parse_uri

ENVIRONMENT = pack({})


@pytest.fixture
def exchange(client):
    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(read_record(parse_uri(client.uri)[0]).owner.socket_path)
        frames = FrameReader()

        def send(data):
            stream.sendall(data)
            while not (replies := frames.feed(received := stream.recv(2**16))):
                assert received
            return Reply._make(unpack(replies[0]))

        yield send


def request(operation, arguments, number=1, version=VERSION):
    return frame(pack((version, b"me", number, number, operation, arguments)))


def submission(**spec):
    packed = pack({"environment": digest(ENVIRONMENT), **spec})
    return {"blobs": [ENVIRONMENT], "specs": [packed], "jobs": [(0, [b"/bin/true"], None, None)]}


def test_malformed_messages_are_refused_and_the_instance_goes_on(client, exchange):
    rng = random.Random(0)
    messages = [
        *(frame(rng.randbytes(rng.randrange(1, 40))) for _ in range(200)),
        frame(b"\x91" * 100_000),
        frame(b"\xdd\xff\xff\xff\xff"),
        request("info", {}, version=VERSION + 1),
        request("dance", {}),
        request("cancel", {"jobs": 5}),
        request("cancel", {"jobs": None, "colour": "red"}),
        request("submit", submission(shape={"tasks": -1})),
        request("submit", submission(time_limit=float("nan"))),
        request("submit", submission(environment=b"unsent")),
        request("submit", submission(indexes=[(1, 10**12, 1)])),
        request("submit", submission(dependencies=[("afterok", -1, None)])),
    ]
    assert {exchange(message).error for message in messages} == {"RefusedError"}
    assert client.submit(["true"]).wait().id == "1"


def test_an_oversized_message_is_refused_by_its_header(exchange):
    assert "over the limit" in exchange(struct.pack("<I", 2**31)).body


def test_a_repeated_submit_applies_once(exchange):
    replies = [exchange(request("submit", submission(), number)).result() for number in (1, 1, 2)]
    assert replies == [(Submitted(job, existed=False),) for job in (1, 1, 2)]
