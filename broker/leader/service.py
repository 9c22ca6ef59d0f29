"""The door: every client request is decoded, validated and routed here, and gets one reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any, Protocol

from nestor.broker.core.client_jobs import BoundJobs
from nestor.broker.leader.collector.paths import OutputPaths
from nestor.broker.leader.handlers import find_handler
from nestor.broker.leader.handlers.call import Call
from nestor.broker.leader.handlers.kvs import get_at_once
from nestor.broker.leader.loop import Leader
from nestor.broker.socket_server import Connection
from nestor.protocol import limits
from nestor.protocol.errors import NestorError, RefusedError, StoppedError
from nestor.protocol.requests import Envelope, pack_error, pack_result
from nestor.protocol.wire import VERSION, unpack

BACKLOG_BYTES = 8 * 2**20  # of a client's requests in progress; beyond it we stop reading
FAREWELL_TURNS = 10  # of the loop, in which requests that the last commit settled are answered
_FIELD_TYPES = (int, bytes, int, int, str, dict)


class Peer(Hashable, Protocol):
    def send(self, payload: bytes) -> None: ...


class _Session:
    def __init__(self) -> None:
        self.client = b""
        self.requests: dict[asyncio.Task[None], int] = {}
        self.backlog_bytes = 0


class Service:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._sessions: dict[Peer, _Session] = {}
        self._closed = False
        self.output_paths = OutputPaths()
        self.bound_jobs = BoundJobs(leader.state, self._is_connected)

    def handle(self, peer: Peer, payload: bytes) -> None:
        session = self._sessions.get(peer) or self._sessions.setdefault(peer, _Session())
        request_id = 0
        try:
            request = _decode(payload)
            request_id, session.client = request.id, request.client
            if request.version != VERSION:
                raise RefusedError(
                    f"this client speaks protocol {request.version} and the instance {VERSION}; "
                    "use the Nestor that started it"
                )
            if self._closed:
                raise StoppedError("the instance has stopped")
            if len(session.requests) >= limits.REQUESTS_A_CLIENT:
                raise RefusedError(f"over {limits.REQUESTS_A_CLIENT:,} requests are open at once")
            if request.operation == "kvs_get" and (stored := get_at_once(self._leader, request)):
                peer.send(pack_result(request_id, stored))
                return
            answer = partial(find_handler(request.operation), Call(self._leader, request))
        except NestorError as error:
            peer.send(pack_error(request_id, error))
            return
        task = self._leader.spawn(self._answer(peer, request_id, answer))
        session.requests[task] = request_id
        self._weigh(peer, session, len(payload))
        task.add_done_callback(partial(self._forget, peer, session, len(payload)))

    def disconnect(self, peer: Peer, grace_seconds: float = 0.0) -> None:
        if session := self._sessions.pop(peer, None):
            for task in session.requests:
                task.cancel()
            # With a grace, a job that is still being stored may yet be bound to it.
            if grace_seconds or self.bound_jobs.has_jobs(session.client):
                self._leader.now()
                self.bound_jobs.await_client(session.client, grace_seconds)
                self._leader.wake()

    async def close(self) -> None:
        self._closed = True
        self._leader.wake()
        for _ in range(FAREWELL_TURNS):
            await asyncio.sleep(0)
        await self._leader.journal.read(lambda _: None)
        await asyncio.sleep(0)
        for peer, session in list(self._sessions.items()):
            for task, request_id in session.requests.items():
                if task.cancel():
                    peer.send(pack_error(request_id, StoppedError("the instance has stopped")))

    def _is_connected(self, client: bytes) -> bool:
        return any(session.client == client for session in self._sessions.values())

    async def _answer(
        self, peer: Peer, request_id: int, answer: Callable[[], Awaitable[Any]]
    ) -> None:
        try:
            reply = pack_result(request_id, await answer())
        except NestorError as error:
            reply = pack_error(request_id, error)
        except UnicodeEncodeError:
            reply = pack_error(request_id, RefusedError("a name or key must be valid UTF-8"))
        except OverflowError:
            reply = pack_error(request_id, RefusedError("a number in the request is too large"))
        except Exception as error:  # one request must not take the instance down
            logging.exception("request failed")
            reply = pack_error(request_id, NestorError(f"the leader failed at this: {error!r}"))
        peer.send(reply)

    def _forget(self, peer: Peer, session: _Session, size: int, task: "asyncio.Task[None]") -> None:
        del session.requests[task]
        self._weigh(peer, session, -size)

    def _weigh(self, peer: Peer, session: _Session, size: int) -> None:
        was_full = session.backlog_bytes > BACKLOG_BYTES
        session.backlog_bytes += size
        if isinstance(peer, Connection) and was_full != (session.backlog_bytes > BACKLOG_BYTES):
            (peer.release if was_full else peer.hold)()


def _decode(payload: bytes) -> Envelope:
    try:
        request = Envelope._make(unpack(payload))
    except (ValueError, TypeError):
        raise RefusedError("the message is not a Nestor request") from None
    if tuple(map(type, request)) != _FIELD_TYPES or max(request.id, request.oldest) >= 2**63:
        raise RefusedError("the message is not a Nestor request")
    return request
