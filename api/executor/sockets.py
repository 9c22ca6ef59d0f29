"""The socket between a client and its workers: ZeroMQ with CURVE, and keys of its own."""

import asyncio
import os
import socket
from typing import NamedTuple, cast

import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from nestor.protocol.curve.client import client_socket
from nestor.protocol.curve.server import CurveServer
from nestor.protocol.errors import NestorError
from nestor.protocol.settings import unpack_settings
from nestor.storage.state_dir import Endpoint, StateDir

_CONNECT_SECONDS = 120


class Contact(NamedTuple):
    address: str
    client_public: bytes
    worker_secret: bytes


class Port:
    """The client's end. It is on the network only if the instance is."""

    def __init__(self, leader: Endpoint | None) -> None:
        client_public, client_secret = zmq.curve_keypair()
        worker_public, worker_secret = zmq.curve_keypair()
        address = f"tcp://{_facing(leader)}:*" if leader else f"ipc://@nestor-{os.urandom(8).hex()}"
        self._context = zmq.asyncio.Context()
        self._server = CurveServer(self._context, client_secret, worker_public)
        router = self._router = cast("zmq.asyncio.Socket", self._server.socket())
        router.sndhwm = router.rcvhwm = 0  # each worker has only a few batches out
        router.bind(address)
        bound_to = router.get_string(zmq.LAST_ENDPOINT) if leader else address
        self.contact = Contact(bound_to, client_public, worker_secret)

    def send(self, worker: bytes, data: bytes) -> None:
        """The queue has no limit, so this never waits. What is for a dead worker is dropped."""
        self._router.send_multipart([worker, data], zmq.NOBLOCK, copy=False)

    async def receive(self) -> list[bytes]:
        """The worker, and its data."""
        await asyncio.sleep(0)  # so that a flood of messages leaves the loop its turns
        return await self._router.recv_multipart()

    def close(self) -> None:
        self._router.close()
        self._server.close()
        self._context.destroy(linger=0)


def find_leader(state_dir: StateDir) -> Endpoint | None:
    """None unless the instance listens now; it may have done so before it was resumed."""
    endpoint, settings = state_dir.read_endpoint(), unpack_settings(state_dir.settings.read_bytes())
    return endpoint if endpoint and endpoint.generation == settings.generation else None


def _facing(leader: Endpoint) -> str:
    """This host's address on the instance's network. Connecting a UDP socket sends nothing."""
    host, port = leader.address.removeprefix("tcp://").rsplit(":", 1)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, int(port)))
        return str(probe.getsockname()[0])


def dial(contact: Contact) -> "tuple[zmq.Socket[bytes], zmq.Socket[bytes]]":
    """The worker's end, and a socket that becomes readable when the client has gone."""
    dealer = client_socket(zmq.Context(), contact.client_public, contact.worker_secret)
    dealer.reconnect_ivl = -1  # a break may have lost calls; ending makes the client resend them
    dealer.sndhwm = dealer.rcvhwm = 0
    events = dealer.get_monitor_socket(
        zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
    )
    dealer.connect(contact.address)
    if not events.poll(1000 * _CONNECT_SECONDS) or _event(events) != zmq.EVENT_HANDSHAKE_SUCCEEDED:
        raise NestorError(
            f"cannot reach the client at {contact.address}; run it inside the allocation"
        )
    return dealer, events


def _event(events: "zmq.Socket[bytes]") -> int:
    return parse_monitor_message(events.recv_multipart())["event"]
