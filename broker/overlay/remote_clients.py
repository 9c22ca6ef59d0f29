"""Clients that reach the leader's port from another host, such as a login node."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

_REMEMBERED = 4096


class Service(Protocol):
    def handle(self, peer: Any, payload: bytes, /) -> None: ...

    def disconnect(self, peer: Any, grace_seconds: float = ..., /) -> None: ...


@dataclass(eq=False)
class _Client:
    identity: bytes
    transmit: Callable[[bytes, bytes], bool]
    heard_at: float = 0.0
    missed_a_reply: bool = False

    def send(self, payload: bytes) -> None:
        if not self.missed_a_reply:
            self.missed_a_reply = not self.transmit(self.identity, payload)


class RemoteClients:
    """A client that has lost a reply gets no more pongs, so it reconnects and asks again."""

    def __init__(
        self, service: Service, transmit: Callable[[bytes, bytes], bool], lease_seconds: float
    ) -> None:
        self._service = service
        self._transmit = transmit
        self._lease_seconds = lease_seconds
        self._clients: dict[bytes, _Client] = {}
        self._forgotten: dict[bytes, None] = {}  # oldest first
        self._checked_at = time.monotonic()

    def receive(self, identity: bytes, payload: bytes) -> None:
        if identity in self._forgotten:
            return
        if identity not in self._clients:
            self._clients[identity] = _Client(identity, self._transmit)
        client = self._clients[identity]
        client.heard_at = time.monotonic()
        if payload:
            self._service.handle(client, payload)
        else:
            client.send(b"")

    def forget_silent(self) -> None:
        now = time.monotonic()
        was_paused, self._checked_at = now - self._checked_at > self._lease_seconds / 2, now
        for client in list(self._clients.values()):
            if was_paused:
                client.heard_at = now
            elif now - client.heard_at > self._lease_seconds:
                del self._clients[client.identity]
                self._forgotten[client.identity] = None
                self._service.disconnect(client)
        while len(self._forgotten) > _REMEMBERED:
            del self._forgotten[next(iter(self._forgotten))]
