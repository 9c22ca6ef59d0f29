"""The door: every client request is decoded, validated and routed here, and gets one reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from typing import Any, Protocol

from nestor.broker.core.ending import cancel
from nestor.broker.handlers import find_handler
from nestor.broker.handlers.call import Call
from nestor.broker.handlers.kvs import get_at_once
from nestor.broker.leader import Leader
from nestor.broker.server import Connection
from nestor.protocol import limits
from nestor.protocol.errors import NestorError, RefusedError, StoppedError
from nestor.protocol.requests import Request, pack_error, pack_result
from nestor.protocol.wire import VERSION, unpack

BACKLOG_BYTES = 8 * 2**20  # of a client's requests in progress; beyond it we stop reading
FAREWELL_TURNS = 10  # of the loop, in which requests that the last commit settled are answered
MIN_RETURN_SECONDS = 5.0  # for a client to find a restarted leader, however short the lease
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
        self._bound: dict[bytes, list[int]] = {}  # the jobs that end with each client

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
            if session.client in self._bound:
                self._abandon(session.client, grace_seconds)

    def bind(self, client: bytes, jobs: list[int]) -> None:
        """Have these jobs end with their client, which may have gone already."""
        known = [job for job in self._bound.get(client, ()) if job in self._leader.state.jobs]
        self._bound[client] = known + jobs
        self._abandon(client, 0.0)

    def await_clients(self, clients: Mapping[int, bytes]) -> None:
        """Keep the bound jobs of an earlier leader if their clients come back in time."""
        for job, client in clients.items():
            self._bound.setdefault(client, []).append(job)
        for client in self._bound:
            self._abandon(client, max(self._leader.settings.lease_seconds, MIN_RETURN_SECONDS))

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

    def _abandon(self, client: bytes, grace_seconds: float) -> None:
        """Cancel a client's bound jobs, unless it is connected after this long."""
        leader = self._leader
        leader.state.at(leader.now() + grace_seconds, partial(self._cancel_bound, client))
        leader.wake()

    def _cancel_bound(self, client: bytes) -> None:
        state = self._leader.state
        if all(session.client != client for session in self._sessions.values()):
            for job in filter(None, map(state.jobs.get, self._bound.pop(client, ()))):
                cancel(state, job, None, "its client has gone")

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


def _decode(payload: bytes) -> Request:
    try:
        request = Request._make(unpack(payload))
    except (ValueError, TypeError):
        raise RefusedError("the message is not a Nestor request") from None
    if tuple(map(type, request)) != _FIELD_TYPES or max(request.id, request.oldest) >= 2**63:
        raise RefusedError("the message is not a Nestor request")
    return request
