"""The way to a leader on another host: ZeroMQ with CURVE, made to look like a local stream.

A thread carries frames between the two. ZeroMQ hides a broken connection, and with it the
requests that were lost, so the thread closes the stream at any break and the client sends again.
"""

import socket
import threading
import time
from contextlib import suppress

import zmq

from nestor.protocol.curve.client import client_socket
from nestor.protocol.errors import NoInstanceError
from nestor.protocol.wire import FrameReader, frame
from nestor.storage.owner import Record, read_owner
from nestor.storage.state_dir import Endpoint, StateDir

PING_SECONDS = 1.0
_FORGOTTEN_SECONDS = 4.0  # a leader may forget a client, and its requests, soon after this silence
_BINDING_SECONDS = 5.0  # a leader that is going to listen does so by then
_CLIENT = b"C"


def dial_remote(state_dir: StateDir, record: Record) -> socket.socket | None:
    """A stream to the owner's leader; None once the record is replaced, given up or expired."""
    assert record.owner
    began = time.monotonic()
    while True:
        if endpoint := state_dir.read_endpoint():
            bridge = _Bridge(endpoint, record.owner.expiry_seconds)
            if bridge.greet():
                return bridge.start()
        else:
            time.sleep(PING_SECONDS / 10)
        latest = read_owner(state_dir)
        if (latest.number, latest.owner) != (record.number, record.owner):
            return None
        is_deaf = endpoint is None and latest != record
        if time.monotonic() - began < (
            _BINDING_SECONDS if is_deaf else record.owner.expiry_seconds
        ):
            continue
        if latest == record:
            return None
        cause = f"does not answer at {endpoint.address}" if endpoint else "does not listen"
        raise NoInstanceError(
            f"the instance on {record.owner.host} {cause}; "
            "run this on that host, or start the instance with --listen and --interface"
        )


class _Bridge:
    def __init__(self, endpoint: Endpoint, expiry_seconds: float) -> None:
        self._expiry_seconds = expiry_seconds
        self._ping_seconds = min(PING_SECONDS, expiry_seconds / 8)
        self._context = zmq.Context()
        dealer = client_socket(self._context, endpoint.server_key, endpoint.client_secret)
        self._dealer = dealer
        dealer.ipv6 = True
        dealer.reconnect_ivl = -1
        dealer.sndhwm = dealer.rcvhwm = 0  # the client bounds what it has in flight
        self._breaks = dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        dealer.connect(endpoint.address)

    def greet(self) -> bool:
        """Whether the leader answers. If not, this bridge is closed."""
        with suppress(zmq.Again):
            self._send(b"")
            if self._dealer.poll(int(2000 * PING_SECONDS)):
                return True
        self._context.destroy(linger=0)
        return False

    def start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._run, args=(ours,), name="nestor-bridge", daemon=True).start()
        return theirs

    def _run(self, stream: socket.socket) -> None:
        with stream, suppress(ConnectionError, zmq.Again):
            self._carry(stream)
        self._context.destroy(linger=0)

    def _carry(self, stream: socket.socket) -> None:
        poller, reader = zmq.Poller(), FrameReader()
        for source in (self._dealer, self._breaks, stream.fileno()):
            poller.register(source, zmq.POLLIN)
        heard_at = pinged_at = time.monotonic()
        while time.monotonic() - heard_at < self._expiry_seconds:
            ready = dict(poller.poll(int(1000 * self._ping_seconds)))
            while self._dealer.poll(0):
                heard_at = time.monotonic()
                if payload := self._dealer.recv_multipart()[-1]:
                    stream.sendall(frame(payload))
            if self._breaks in ready or time.monotonic() - pinged_at > _FORGOTTEN_SECONDS:
                return
            if stream.fileno() in ready:
                if not (data := stream.recv(2**18)):
                    return
                for payload in reader.feed(data):
                    self._send(payload)
            if time.monotonic() - pinged_at >= self._ping_seconds:
                pinged_at = time.monotonic()
                self._send(b"")

    def _send(self, payload: bytes) -> None:
        self._dealer.send_multipart([_CLIENT, payload], zmq.NOBLOCK)
