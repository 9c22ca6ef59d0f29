"""The Unix socket on which a broker serves the clients of its own node."""

import asyncio
import socket
from collections.abc import Callable
from typing import cast

from nestor.protocol.errors import RefusedError
from nestor.protocol.requests import pack_error
from nestor.protocol.wire import FrameReader, frame


class Connection(asyncio.Protocol):
    """One client. While it does not read its replies, we do not read its requests."""

    def __init__(self, server: "Server") -> None:
        self._server = server
        self._frames = FrameReader()
        self._pauses = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._server.on_close(self)

    def data_received(self, data: bytes) -> None:
        try:
            payloads = self._frames.feed(data)
        except RefusedError as error:
            self.send(pack_error(0, error))
            self.close()
            return
        for payload in payloads:
            self._server.on_request(self, payload)

    def pause_writing(self) -> None:
        self.hold()

    def resume_writing(self) -> None:
        self.release()

    def hold(self) -> None:
        """Stop reading until there has been a `release` for each `hold`."""
        self._pauses += 1
        if self._pauses == 1 and not self._transport.is_closing():
            self._transport.pause_reading()

    def release(self) -> None:
        self._pauses -= 1
        if not self._pauses and not self._transport.is_closing():
            self._transport.resume_reading()

    def send(self, payload: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(payload))

    def close(self) -> None:
        self._transport.close()


class Server:
    def __init__(
        self,
        on_request: Callable[[Connection, bytes], None],
        on_close: Callable[[Connection], None],
    ) -> None:
        self.on_request = on_request
        self.on_close = on_close
        self.connections: set[Connection] = set()
        self.acceptor: asyncio.Server | None = None

    def close(self) -> None:
        if self.acceptor:
            self.acceptor.close()
        for connection in list(self.connections):
            connection.close()


async def serve(
    listener: socket.socket,
    on_request: Callable[[Connection, bytes], None],
    on_close: Callable[[Connection], None],
) -> Server:
    server = Server(on_request, on_close)
    # Not create_unix_server, which would remove the socket's file that the next leader needs.
    server.acceptor = await asyncio.get_running_loop().create_server(
        lambda: Connection(server), sock=listener, backlog=socket.SOMAXCONN
    )
    return server
