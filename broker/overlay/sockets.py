"""Encrypted ZeroMQ sockets on the event loop.

They never block: what a full queue or a lost peer does not take is dropped, and the session that
it belonged to sees the gap. zmq.asyncio is not used, because it makes a future for each message.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable

import zmq

from nestor.broker.overlay.keys import Keys
from nestor.broker.overlay.packets import FROM_BROKER, Packet, pack_packets, unpack_packets
from nestor.protocol import limits
from nestor.protocol.curve.client import client_socket
from nestor.protocol.curve.server import CurveServer
from nestor.protocol.errors import RefusedError

QUEUED_MESSAGES = 4096  # for each peer, each way
_BATCH_BYTES = 2**20  # a batch is sent early once it is this large
_MESSAGES_A_TURN = 256  # so that one busy socket cannot starve the loop
_LINGER_MILLISECONDS = 1000

_LINKS = itertools.count()

Frames = list[bytes]


class _Channel:
    """A socket that hands each message to a callback."""

    def __init__(self, socket: "zmq.Socket[bytes]", on_message: Callable[[Frames], None]) -> None:
        self.socket = socket
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._descriptor = socket.fileno()
        self._loop.add_reader(self._descriptor, self.read)
        self._read_is_due = False
        self._read_soon()

    def send(self, frames: Frames) -> bool:
        """False if the peer is gone or too far behind."""
        if self.socket.closed:
            return False
        self._read_soon()  # sending may swallow the descriptor's one notice of a new message
        try:
            self.socket.send_multipart(frames, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True

    def close(self, linger_milliseconds: int = 0) -> None:
        if not self.socket.closed:
            self._loop.remove_reader(self._descriptor)
            self.socket.close(linger_milliseconds)

    def _read_soon(self) -> None:
        if not self._read_is_due:
            self._read_is_due = True
            self._loop.call_soon(self.read)

    def read(self) -> None:
        self._read_is_due = False
        for _ in range(_MESSAGES_A_TURN):
            if self.socket.closed or not int(self.socket.get(zmq.EVENTS)) & zmq.POLLIN.value:
                return
            self._on_message(self.socket.recv_multipart(zmq.NOBLOCK))
        self._read_soon()


class _Batches:
    """Gathers the packets of one turn of the loop into one message for each peer."""

    def __init__(self, send: Callable[[bytes, bytes], object]) -> None:
        self._send = send
        self._packets: dict[bytes, list[Packet]] = defaultdict(list)
        self._size_bytes = 0

    def add(self, peer: bytes, packet: Packet) -> None:
        if not self._packets:
            asyncio.get_running_loop().call_soon(self.flush)
        self._packets[peer].append(packet)
        payload = packet.body[-1] if type(packet.body) is tuple else packet.body
        if type(payload) is bytes:
            self._size_bytes += len(payload)
            if self._size_bytes >= _BATCH_BYTES:
                self.flush()

    def flush(self) -> None:
        for peer, packets in self._packets.items():
            self._send(peer, pack_packets(packets))
        self._packets.clear()
        self._size_bytes = 0


class Network:
    """A broker's ZeroMQ context, which lets in only peers that hold the instance's client key."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._context = zmq.Context()
        self._server = CurveServer(self._context, keys.server_secret, keys.client_public)

    def server_socket(self) -> "zmq.Socket[bytes]":
        return _bounded(self._server.socket())

    def client_socket(self) -> "zmq.Socket[bytes]":
        keys = self._keys
        return _bounded(client_socket(self._context, keys.server_public, keys.client_secret))

    def close(self) -> None:
        """Call it after closing ports and links. It waits briefly for their last messages."""
        self._server.close()
        self._context.term()


def _bounded(socket: "zmq.Socket[bytes]") -> "zmq.Socket[bytes]":
    socket.sndhwm = socket.rcvhwm = QUEUED_MESSAGES
    socket.maxmsgsize = limits.MESSAGE_BYTES + 4 * _BATCH_BYTES
    return socket


class Port:
    """Where a broker's children connect, and the leader's remote clients."""

    def __init__(
        self,
        network: Network,
        host: str,
        on_packets: Callable[[bytes, list[Packet]], None],
        on_client: Callable[[bytes, bytes], None] | None = None,
    ) -> None:
        socket = network.server_socket()
        socket.router_mandatory = True
        try:
            socket.bind(f"tcp://{host}:*")
        except zmq.ZMQError as error:
            socket.close()
            raise RefusedError(
                f"cannot listen on {host}: {error.strerror}; choose another with --interface"
            ) from None
        self.address = socket.get_string(zmq.LAST_ENDPOINT)
        self._on_packets = on_packets
        self._on_client = on_client
        self._channel = _Channel(socket, self._receive)
        self._batches = _Batches(lambda peer, data: self.send(peer, FROM_BROKER, data))

    def post(self, peer: bytes, packet: Packet) -> None:
        self._batches.add(peer, packet)

    def send(self, peer: bytes, tag: bytes, data: bytes) -> bool:
        return self._channel.send([peer, tag, data])

    def close(self) -> None:
        self._batches.flush()
        self._channel.close(_LINGER_MILLISECONDS)

    def _receive(self, frames: Frames) -> None:
        if len(frames) != 3:
            return
        peer, tag, data = frames
        if tag == FROM_BROKER:
            self._on_packets(peer, unpack_packets(data))
        elif self._on_client:
            self._on_client(peer, data)


class Link:
    """A connection up the tree. Once it has broken it is of no more use."""

    def __init__(
        self,
        network: Network,
        address: str,
        on_packets: Callable[[list[Packet]], None],
        on_break: Callable[[], None],
    ) -> None:
        socket = network.client_socket()
        self._on_break = on_break
        monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED, f"inproc://link-{next(_LINKS)}")
        self._monitor = _Channel(monitor, self._notice_break)
        socket.connect(address)
        self._channel = _Channel(socket, lambda frames: on_packets(unpack_packets(frames[-1])))
        self._batches = _Batches(lambda _, data: self._channel.send([FROM_BROKER, data]))

    def post(self, packet: Packet) -> None:
        self._batches.add(b"", packet)

    def close(self) -> None:
        if not self._channel.socket.closed:
            self._batches.flush()
            self._channel.socket.disable_monitor()
            self._monitor.close()
            self._channel.close()

    def _notice_break(self, _event: Frames) -> None:
        self._channel.read()  # the peer's last messages may explain it
        if not self._channel.socket.closed:
            self._on_break()
