"""A follower's part in the tree: passing on the packets of the brokers below it."""

from collections.abc import Callable
from functools import partial

from nestor.broker.overlay.packets import Kind, Packet
from nestor.broker.overlay.sockets import Network, Port


class Relay:
    def __init__(
        self,
        network: Network,
        host: str,
        pass_up: Callable[[Packet], None],
        on_ask: Callable[[Callable[[bytes], None], bytes], None],
    ) -> None:
        self._port = Port(network, host, self._on_packets)
        self._pass_up = pass_up
        self._on_ask = on_ask
        self._routes: dict[int, bytes] = {}  # for each descendant, the child it was last heard by
        self.address = self._port.address

    def pass_down(self, packet: Packet) -> None:
        if route := self._routes.get(packet.broker):
            self._port.post(route, packet)

    def nudge(self) -> None:
        for route in set(self._routes.values()):
            self._port.post(route, Packet(Kind.NUDGE))

    def close(self) -> None:
        self._port.close()

    def _on_packets(self, route: bytes, packets: list[Packet]) -> None:
        for packet in packets:
            if packet.kind == Kind.ASK:
                self._on_ask(partial(self._answer, route), packet.body)
            elif packet.kind != Kind.HELLO:  # meant for a leader that once had this address
                self._routes[packet.broker] = route
                self._pass_up(packet)

    def _answer(self, route: bytes, payload: bytes) -> None:
        self._port.post(route, Packet(Kind.ANSWER, body=payload))
