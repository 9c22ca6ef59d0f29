"""The resource graph: what an instance has, and how it is connected.

Edges point from the nodes toward what they share. Cores and GPUs are pools of ids on a node, not
vertices. Scheduling never walks this graph: the ledger compiles it into indexes once.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

NODE = "node"
SWITCH = "switch"
FILESYSTEM = "filesystem"


class Core(NamedTuple):
    id: int  # unique on its node, and the same at every depth of the job tree
    cpus: tuple[int, ...] = ()  # its hardware threads; empty if tasks are not bound
    numa: int = 0


class Gpu(NamedTuple):
    id: int
    name: str  # what a task's visibility variable holds for it: an index or a UUID
    vendor: str = "nvidia"  # or "amd"
    numa: int = 0
    thousandths: int = 1000  # less in a child that was granted a fraction


@dataclass(frozen=True, slots=True)
class Vertex:
    name: str
    type: str
    pools: Mapping[str, int] = field(default_factory=dict)  # all but cores and GPUs
    properties: frozenset[str] = frozenset()
    cores: tuple[Core, ...] = ()
    gpus: tuple[Gpu, ...] = ()


class Edge(NamedTuple):
    source: str
    target: str
    bandwidth: int | None = None  # bytes a second; None is unlimited


class ResourceGraph:
    """An immutable graph of resources."""

    def __init__(self, vertices: Iterable[Vertex], edges: Iterable[Edge] = ()) -> None:
        self.vertices = {vertex.name: vertex for vertex in vertices}
        self.edges = list(edges)

    @property
    def nodes(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices.values() if vertex.type == NODE]
