"""The end that listens."""

import asyncio
from socket import SOMAXCONN
from typing import Any, NamedTuple

import zmq
from zmq.auth import Authenticator

_DOMAIN = "nestor"


class _OneKey(NamedTuple):
    public: bytes

    def callback(self, _domain: str, key: bytes) -> bool:
        return key == self.public


class CurveServer:
    """Makes a context's listening sockets, and checks each peer's key on the running event loop.

    It drives the authenticator itself. The asyncio one of `zmq.auth` still touches its socket on
    the turn after `stop`, when the context may be gone, and the threaded one costs a thread.
    """

    def __init__(
        self, context: "zmq.Context[Any]", server_secret: bytes, client_public: bytes
    ) -> None:
        self._context = context
        self._server_secret = server_secret
        self._authenticator = Authenticator(context)
        self._authenticator.configure_curve_callback(_DOMAIN, _OneKey(client_public))
        self._authenticator.start()
        self._descriptor = self._authenticator.zap_socket.fileno()
        self._readable = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._descriptor, self._readable.set)
        self._task = self._loop.create_task(self._answer_handshakes())

    def socket(self) -> "zmq.Socket[bytes]":
        """A ROUTER, yet to be bound."""
        socket: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        socket.linger = 0
        socket.backlog = SOMAXCONN  # all peers connect at about the same time
        socket.curve_server = True
        socket.curve_secretkey = self._server_secret
        socket.zap_domain = _DOMAIN.encode()
        return socket

    def close(self) -> None:
        """Close the sockets first: with no authenticator, ZeroMQ lets any key in."""
        self._task.cancel()
        self._loop.remove_reader(self._descriptor)
        self._authenticator.stop()

    async def _answer_handshakes(self) -> None:
        requests = self._authenticator.zap_socket
        while True:
            self._readable.clear()
            if requests.poll(0):
                await self._authenticator.handle_zap_message(requests.recv_multipart())
                await asyncio.sleep(0)  # so that a flood of peers leaves the loop its turns
            else:
                await self._readable.wait()
