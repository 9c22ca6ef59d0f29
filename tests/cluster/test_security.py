"""Without the state directory's key, an instance is closed."""

import os
import random
import socket
import stat
import subprocess
import tempfile
from urllib.parse import urlsplit

import psutil
import pytest
import zmq

from nestor.protocol.requests import Envelope, Reply
from nestor.protocol.wire import VERSION, pack, unpack
from nestor.storage.owner import read_record
from nestor.storage.state_dir import parse_uri
from support.cluster import unavailable
from support.leaks import marked_processes
from support.nodes import Witness, follower

INFO = [b"C", pack(Envelope(VERSION, b"stranger", 1, 1, "info", {}))]
HANDSHAKE_ENDS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


@pytest.fixture
def state_dir(nestor):
    return parse_uri(nestor.start("--emulate", "--nodes", 2, "--cores", 1))[0]


@pytest.fixture
def dial():
    """Connects, and returns the socket and whether the broker let it in."""
    context = zmq.Context()

    def dial(address, server_key=None, secret=None):
        dealer = context.socket(zmq.DEALER)
        if secret:
            dealer.curve_serverkey = server_key
            dealer.curve_publickey, dealer.curve_secretkey = zmq.curve_public(secret), secret
        with dealer.get_monitor_socket(HANDSHAKE_ENDS) as monitor:
            dealer.connect(address)
            dealer.send_multipart(INFO)
            event = int.from_bytes(monitor.recv_multipart()[0][:2], "little")
            dealer.disable_monitor()
        sockets.append(dealer)
        return dealer, event == zmq.EVENT_HANDSHAKE_SUCCEEDED

    sockets = []
    yield dial
    context.destroy(linger=0)


def listening(process):
    return [c.laddr for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN]


def ports(state_dir):
    """The leader's and the follower's."""
    ((host, port),) = listening(follower("node1"))
    return [state_dir.read_endpoint().address, f"tcp://{host}:{port}"]


def test_only_the_holder_of_the_key_gets_in(state_dir, dial):
    endpoint = state_dir.read_endpoint()
    for address in ports(state_dir):
        assert not dial(address)[1]
        assert not dial(address, endpoint.server_key, zmq.curve_keypair()[1])[1]
    dealer, is_in = dial(endpoint.address, endpoint.server_key, endpoint.client_secret)
    assert is_in
    assert Reply(*unpack(dealer.recv_multipart()[1])).result()["state"] == "running"


def test_garbage_disturbs_no_broker(state_dir, nestor, gate, dial):
    witness = Witness(gate)
    job = nestor.submit("-N2", *witness.command)
    witness.await_starts(2)
    epoch, rng = nestor.json("info")["epoch"], random.Random(0)
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(52, b"\0")
    endpoint = state_dir.read_endpoint()
    for address in ports(state_dir):
        for start in (b"", b"GET / HTTP/1.1\r\n\r\n", greeting, greeting + b"\x06" + b"\xff" * 8):
            with socket.create_connection(
                (urlsplit(address).hostname, urlsplit(address).port)
            ) as raw:
                raw.sendall(start + rng.randbytes(2000))
        dealer, _ = dial(address, endpoint.server_key, endpoint.client_secret)
        for tag in (b"B", b"C", b"?"):
            for data in (rng.randbytes(99), pack([[1, 0, 0, 0, 7]]), pack([[3, {}, 0, 0, 0]])):
                dealer.send_multipart([tag, data])
        dealer.send(b"one frame")
    gate.open()
    nestor("wait", job)
    nestor("run", "-N2", "true")
    assert (nestor.json("info")["epoch"], len(witness.starts())) == (epoch, 2)


def test_keys_are_in_private_files_and_in_no_command_line(state_dir):
    for path in (state_dir.keys, state_dir.endpoint):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    secret = state_dir.read_endpoint().client_secret
    for process in marked_processes():
        exposed = " ".join([*process.cmdline(), *process.environ().values()])
        assert secret.decode() not in exposed and secret.hex() not in exposed
        assert {host for host, _ in listening(process)} <= {"127.0.0.1"}


def test_a_lone_machine_opens_no_port(nestor):
    nestor.start()
    assert not [address for process in marked_processes() for address in listening(process)]


def test_another_user_can_read_nothing_and_reach_no_socket(nestor):
    if os.geteuid():
        unavailable("needs root, to act as another user")
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        options = ["--emulate", "--nodes", 2, "--state-dir", f"{public}/state"]
        state_dir, _ = parse_uri(uri := nestor.start(*options))
        uris = nestor("--uri", uri, "run", "-N2", "printenv", "NESTOR_URI").stdout.split()
        sockets = {read_record(state_dir).owner.socket_path, *(parse_uri(u)[1] for u in uris)}

        def is_visible(path):
            return subprocess.run(["test", "-e", path], user="nobody", cwd="/").returncode == 0

        assert len(sockets) == 2 and is_visible(state_dir.path)
        assert not list(filter(is_visible, [*sockets, *state_dir.path.iterdir()]))
        nestor("--uri", uri, "stop")
