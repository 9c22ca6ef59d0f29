"""Every request of a client is decoded, checked and routed here, and gets one reply."""

import asyncio
from collections.abc import Awaitable, Hashable
from functools import partial
from typing import Any, Protocol

from nestor.broker.core import events
from nestor.broker.leader.handlers import kvs, output, purge, queries
from nestor.broker.leader.handlers.incoming import Incoming
from nestor.broker.leader.leader import Leader, as_nestor_error
from nestor.broker.socket_server import Connection
from nestor.protocol import limits, operations
from nestor.protocol.errors import NestorError, RefusedError, StoppedError
from nestor.protocol.requests import Envelope, pack_error, pack_result
from nestor.protocol.validation import read_request
from nestor.protocol.wire import VERSION, unpack

# All other operations go to the core, whose table is core/requests/table.py.
HANDLERS = queries.HANDLERS | kvs.HANDLERS | output.HANDLERS | purge.HANDLERS

BACKLOG_BYTES = 8 * 2**20  # of a client's requests in progress; beyond it we stop reading
LAST_TURNS = 10  # of the loop, in which requests that the last commit settled are answered
_FIELD_TYPES = (int, bytes, int, int, str, dict)


class Peer(Hashable, Protocol):
    def send(self, payload: bytes) -> None: ...


class _Client:
    """The requests that came on one connection."""

    def __init__(self) -> None:
        self.token: bytes | None = None
        self.requests: dict[asyncio.Task[None], int] = {}
        self.backlog_bytes = 0


class Service:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._clients: dict[Peer, _Client] = {}
        self._closed = False

    def handle(self, peer: Peer, payload: bytes) -> None:
        client = self._clients.get(peer) or self._clients.setdefault(peer, _Client())
        request_id = 0
        try:
            envelope = _decode(payload)
            request_id = envelope.id
            self._admit(client, envelope)
        except NestorError as error:
            peer.send(pack_error(request_id, error))
            return
        is_get = envelope.operation == operations.kvs_get.name
        if is_get and (stored := kvs.get_at_once(self._leader, envelope)):
            peer.send(pack_result(request_id, stored))
            return
        task = self._leader.spawn(self._answer(peer, envelope))
        client.requests[task] = request_id
        self._weigh(peer, client, len(payload))
        task.add_done_callback(partial(self._forget, peer, client, len(payload)))

    def disconnect(self, peer: Peer, grace_seconds: float = 0.0) -> None:
        if client := self._clients.pop(peer, None):
            for task in client.requests:
                task.cancel()
            if client.token is not None:
                self._leader.post(events.ClientDisconnected(client.token, grace_seconds))

    async def close(self) -> None:
        self._closed = True
        for _ in range(LAST_TURNS):
            await asyncio.sleep(0)
        await self._leader.journal.read(lambda _: None)
        await asyncio.sleep(0)
        for peer, client in list(self._clients.items()):
            for task, request_id in client.requests.items():
                if task.cancel():
                    peer.send(pack_error(request_id, StoppedError("the instance has stopped")))

    def _admit(self, client: _Client, envelope: Envelope) -> None:
        if envelope.version != VERSION:
            raise RefusedError(
                f"this client speaks protocol {envelope.version} and the instance {VERSION}; "
                "use the Nestor that started it"
            )
        if self._closed:
            raise StoppedError("the instance has stopped")
        if len(client.requests) >= limits.REQUESTS_A_CLIENT:
            raise RefusedError(f"over {limits.REQUESTS_A_CLIENT:,} requests are open at once")
        if client.token is None:
            client.token = envelope.client
            self._leader.post(events.ClientConnected(envelope.client))

    async def _answer(self, peer: Peer, envelope: Envelope) -> None:
        try:
            reply = pack_result(envelope.id, await self._route(envelope))
        except Exception as error:
            reply = pack_error(envelope.id, as_nestor_error(error))
        peer.send(reply)

    def _route(self, envelope: Envelope) -> Awaitable[Any]:
        request = read_request(envelope)
        if handler := HANDLERS.get(request.operation):
            return handler(Incoming(self._leader, envelope), **request.arguments)
        return self._leader.ask(lambda id: events.Requested(id, request, envelope))

    def _forget(self, peer: Peer, client: _Client, size: int, task: "asyncio.Task[None]") -> None:
        del client.requests[task]
        self._weigh(peer, client, -size)

    def _weigh(self, peer: Peer, client: _Client, size: int) -> None:
        was_full = client.backlog_bytes > BACKLOG_BYTES
        client.backlog_bytes += size
        if isinstance(peer, Connection) and was_full != (client.backlog_bytes > BACKLOG_BYTES):
            (peer.release if was_full else peer.hold)()


def _decode(payload: bytes) -> Envelope:
    try:
        envelope = Envelope._make(unpack(payload))
    except (ValueError, TypeError):
        raise RefusedError("the message is not a Nestor request") from None
    if tuple(map(type, envelope)) != _FIELD_TYPES or max(envelope.id, envelope.oldest) >= 2**63:
        raise RefusedError("the message is not a Nestor request")
    return envelope
