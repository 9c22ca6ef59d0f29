"""The clients on a follower's node, whose requests it relays to the leader."""

from itertools import count

from nestor.broker.overlay.packets import Kind
from nestor.broker.overlay.uplink import Uplink
from nestor.broker.socket_server import Connection


class LocalClients:
    def __init__(self) -> None:
        self._uplink: Uplink | None = None
        self._numbers: dict[Connection, int] = {}
        self._connections: dict[int, Connection] = {}
        self._counter = count()
        self._waiting: list[tuple[Connection, bytes]] = []  # for a session

    def on_request(self, connection: Connection, payload: bytes) -> None:
        if self._uplink is None:
            connection.hold()
            self._waiting.append((connection, payload))
            return
        if connection not in self._numbers:
            self._numbers[connection] = number = next(self._counter)
            self._connections[number] = connection
        self._uplink.send(Kind.REQUEST, (self._numbers[connection], payload))

    def on_close(self, connection: Connection) -> None:
        self._waiting = [entry for entry in self._waiting if entry[0] is not connection]
        if (number := self._numbers.pop(connection, None)) is not None and self._uplink:
            del self._connections[number]
            self._uplink.send(Kind.HANG_UP, number)

    def on_reply(self, number: int, payload: bytes) -> None:
        if connection := self._connections.get(number):
            connection.send(payload)

    def begin_session(self, uplink: Uplink) -> None:
        self._uplink = uplink
        waiting, self._waiting = self._waiting, []
        for connection, payload in waiting:
            self.on_request(connection, payload)
            connection.release()

    def end_session(self) -> None:
        """Requests or replies may have been lost. A client that is hung up on asks again."""
        self._uplink = None
        self._connections.clear()
        while self._numbers:
            self._numbers.popitem()[0].close()
