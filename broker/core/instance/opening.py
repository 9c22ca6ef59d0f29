"""Who a new leader must hear from before it starts anything.

It waits for the nodes that it expects, and for the brokers of the last leader, which may still be
running attempts that the database does not know of, until each has reported or expired.
"""

from collections.abc import Iterable

from nestor.protocol.orders import Census, Report
from nestor.resources.graph import Vertex


class RollCall:
    def __init__(self, expected: Iterable[str], earlier: Iterable[str]) -> None:
        self.expected = set(expected)
        self.earlier = set(earlier)
        self.heard: dict[str, tuple[Vertex, list[Report]]] = {}

    def hear(self, vertex: Vertex, reports: list[Report]) -> None:
        if reports and isinstance(reports[0], Census):
            self.strike(vertex.name)
            self.heard[vertex.name] = (vertex, [])
        if vertex.name in self.heard:
            self.heard[vertex.name][1].extend(reports)

    def strike(self, node: str) -> None:
        self.expected.discard(node)
        self.earlier.discard(node)
        self.heard.pop(node, None)

    @property
    def censuses(self) -> dict[str, Census]:
        firsts = {node: reports[0] for node, (_, reports) in self.heard.items()}
        return {node: first for node, first in firsts.items() if isinstance(first, Census)}
