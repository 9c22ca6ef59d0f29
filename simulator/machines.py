"""The machine of a simulation: what the trace says, unless the user says otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nestor.protocol.errors import RefusedError
from nestor.resources.assembly import assemble, machine_nodes
from nestor.resources.discovery import unbound_cores
from nestor.resources.graph import NODE, Core, ResourceGraph, Vertex

MOST_CORES = 2_000_000  # of a flat machine; each has an id, which takes memory


@dataclass(frozen=True)
class MachineChoice:
    """The options that describe a machine, as `nestor start` has them."""

    graph: ResourceGraph | None = None
    cores: int | None = None  # of a flat machine, or of each node whose cores are not described
    pools: Mapping[str, int] = field(default_factory=dict)
    io: int | None = None

    def for_size(self, cores: int | None) -> ResourceGraph | None:
        """The machine for a trace that gives only a size, if that; None if nobody gave one."""
        if self.graph is not None:
            return self._with_limits(machine_nodes(self.graph, self.cores or 1), self.graph)
        if (cores := self.cores or cores) is None:
            return None
        # With no topology any cores are as good as any others, which is what one node offers.
        return self._with_limits([Vertex("machine", NODE, cores=_cores(cores))], None)

    def for_recorded(self, recorded: ResourceGraph) -> ResourceGraph:
        """The machine for the jobs of an instance, which ran on `recorded`."""
        if self.graph is not None:
            largest = max((len(node.cores) for node in recorded.nodes), default=1)
            return self._with_limits(machine_nodes(self.graph, self.cores or largest), self.graph)
        cores = _cores(self.cores) if self.cores else None
        vertices = [
            replace(
                vertex,
                pools={
                    pool: amount
                    for pool, amount in vertex.pools.items()
                    if vertex.type == NODE or pool not in self.pools
                },
                cores=cores if cores and vertex.type == NODE else vertex.cores,
            )
            for vertex in recorded.vertices.values()
        ]
        edges = recorded.edges
        if self.io is not None:  # the new limit replaces the old one, so it may be higher
            last = recorded.filesystems
            edges = [e._replace(bandwidth=None) if e.target in last else e for e in edges]
            vertices = [replace(v, pools={}) if v.name in last else v for v in vertices]
        graph = ResourceGraph(vertices, edges)
        return self._with_limits(graph.nodes, graph)

    def _with_limits(self, nodes: list[Vertex], above: ResourceGraph | None) -> ResourceGraph:
        if above is not None and not self.pools and self.io is None:
            vertices = above.vertices | {node.name: node for node in nodes}
            return ResourceGraph(vertices.values(), above.edges)
        return assemble(nodes, above, self.pools, self.io)


def _cores(count: int) -> tuple[Core, ...]:
    if not 1 <= count <= MOST_CORES:
        raise RefusedError(f"cannot simulate {count:,} cores; give --cores 1 to {MOST_CORES:,}")
    return unbound_cores(count)
