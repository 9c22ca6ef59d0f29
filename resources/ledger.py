"""The truth about who holds what, and until when they are expected to."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable
from math import inf

from nestor.protocol.shape import Shape
from nestor.resources.allocation import (
    Allocation,
    Part,
)
from nestor.resources.bitsets import bitset, lowest
from nestor.resources.draft import first_fit
from nestor.resources.free import Claim, Free
from nestor.resources.graph import ResourceGraph
from nestor.resources.holding import Holding
from nestor.resources.index import GraphIndex
from nestor.resources.need import Need
from nestor.resources.numa import pick_by_domain
from nestor.resources.projection import Projection
from nestor.resources.shortage import describe_shortage

CACHED_SHAPES = 4096
PROJECTION_UPDATES = 256  # after so many with no use, projections are not worth their upkeep


class Ledger:
    """The holdings on one graph, and what they leave free."""

    def __init__(self, graph: ResourceGraph, io_aware: bool = True) -> None:
        self.io_aware = io_aware
        self.holdings: dict[Holding, None] = {}  # oldest first
        self.ends: list[tuple[float, int, Holding]] = []  # the known ones, soonest first
        self.drained: set[str] = set()
        self.releases = 0  # counts the times that more became free
        self._serial = 0
        self._retimings = 0
        self._projections: list[Projection] = []
        self._updates_left = 0
        self.reshape(graph)

    @property
    def changes(self) -> int:
        """A number that grows whenever anything here changes."""
        return self.releases + self._serial + self._retimings

    def need(self, shape: Shape) -> Need:
        """The need of a shape, valid until the graph or the drains change."""
        need = self._needs.get(shape)
        if need is None:
            if len(self._needs) >= CACHED_SHAPES:
                self._needs.clear()
            need = self._needs[shape] = Need(self.index, shape, self.io_aware)
            need.possible = first_fit(need, self.idle) is not None
        return need

    def need_to_grow(self, shape: Shape, allocation: Allocation) -> Need:
        """The need of a request to add `shape` to an allocation."""
        held = self.node_set(allocation.parts)
        coreless = not (shape.tasks and shape.cores_per_task)
        per_node = shape.io or shape.gpus_per_node or shape.memory_per_node
        if coreless and per_node and shape.tasks <= 1:
            count = held.bit_count()
            shape = shape._replace(tasks=count, nodes=count, cores_per_task=0)
        need = Need(self.index, shape, self.io_aware)
        if coreless:
            need.confine(held)
        elif shape.exclusive:
            need.confine(~held)
        need.possible = first_fit(need, self.idle) is not None
        return need

    def refusal(self, shape: Shape) -> str | None:
        """Why a shape could not fit even if the machine were idle and nothing were drained."""
        need = self.need(shape)
        if need.possible or (self.drained and first_fit(need, self._whole)):
            return None
        return describe_shortage(need, self._whole, idle=True)

    def projections(self) -> list[Projection]:
        """Two projections, at whatever times their last user left them."""
        if not self._projections:
            self._projections = [Projection(self.ends, self.free) for _ in range(2)]
        self._updates_left = PROJECTION_UPDATES
        return self._projections

    def node_set(self, names: Iterable[str]) -> int:
        numbers = self.index.numbers
        return bitset(numbers[name] for name in names if name in numbers)

    def open(self, holding: Holding, claim: Claim, need: Need, ends_at: float) -> None:
        """Give a holding the place that `claim` describes, and choose its core ids."""
        index, free_ids = self.index, self.free.core_ids
        gpus = self._gpus_by_node(claim) if claim.gpus else {}
        parts = {}
        for node, tasks, cores in claim.nodes:
            if cores > self.free.cores[node]:
                raise AssertionError(f"a claim overdraws the cores of {index.names[node]}")
            if cores == self.free.cores[node]:
                ids = free_ids[node]
            elif len(index.layouts[node].domains) == 1:
                ids = lowest(free_ids[node], cores)
            else:
                ids = pick_by_domain(need, node, tasks, free_ids[node], gpus.get(node, []))
            free_ids[node] ^= ids
            held = (
                tuple(sorted((index.gpus[g].id, n) for g, n in gpus[node])) if node in gpus else ()
            )
            parts[index.names[node]] = Part(tasks if cores else 0, ids, held)
        if claim.amounts:
            charges = {index.accounts[account]: amount for account, amount in claim.amounts}
            holding.allocation = Allocation(parts, charges)
        else:
            holding.allocation = Allocation(parts)
        holding.claim = claim
        self.free.take(claim)
        self._enter(holding, ends_at)

    def adopt(self, holding: Holding, allocation: Allocation, ends_at: float) -> None:
        """Enter a holding whose allocation is already decided."""
        self._charge(holding, allocation)
        self._enter(holding, ends_at)

    def close(self, holding: Holding) -> None:
        self._leave(holding)
        self._refund(holding)

    def resize(self, holding: Holding, allocation: Allocation) -> None:
        self._unlist(holding)
        self._refund(holding)
        self._charge(holding, allocation)
        self._list(holding)

    def renew(self, holding: Holding, ends_at: float) -> None:
        """Count a holding as the newest, with another end."""
        self._leave(holding)
        self._enter(holding, ends_at)

    def retime(self, holding: Holding, ends_at: float) -> None:
        self._retimings += 1
        self._unlist(holding)
        holding.ends_at = ends_at
        self._list(holding)

    def reshape(self, graph: ResourceGraph) -> None:
        """Carry the holdings over to another graph. What it lacks of them is not counted."""
        self.index = GraphIndex(graph)
        self._whole = Free(self.index)
        self.idle = self._whole.copy()  # what would be free if every job ended
        for name in self.drained & self.index.numbers.keys():
            self.idle.set_usable(self.index.numbers[name], False)
        self.free = self.idle.copy()
        self.free.core_ids = list(self.idle.core_ids)
        self._needs: dict[Shape, Need] = {}
        self._projections = []
        self.releases += 1
        for holding in self.holdings:
            self._charge(holding, holding.allocation)

    def overhangs(self, holding: Holding) -> bool:
        """Whether a holding has something that the graph lacks, or a share of an overdraft."""
        allocation, claim, free = holding.allocation, holding.claim, self.free
        parts = allocation.parts.values()
        lost_charges = (key for key in allocation.charges if key not in self.index.account_numbers)
        return (
            sum(part.cores.bit_count() for part in parts) > sum(n for _, _, n in claim.nodes)
            or sum(len(part.gpus) for part in parts) > len(claim.gpus)
            or any(key.pool for key in lost_charges)
            or any(free.gpus[gpu] < 0 for gpu, _ in claim.gpus)
            or any(free.amounts[account] < 0 for account, _ in claim.amounts)
        )

    def set_drained(self, name: str, drained: bool) -> None:
        if drained == (name in self.drained):
            return
        self.drained ^= {name}
        if (node := self.index.numbers.get(name)) is None:
            return
        self.idle.set_usable(node, not drained)
        self.free.set_usable(node, not drained)
        for holding in self.holdings:
            if name in holding.allocation.parts:
                holding.claim.cores = self._usable_cores(holding.claim.nodes)
        self._needs.clear()
        self._projections = []
        self.releases += 1

    def _enter(self, holding: Holding, ends_at: float) -> None:
        self._serial = holding.serial = self._serial + 1
        holding.ends_at = ends_at
        self.holdings[holding] = None
        self._list(holding)

    def _leave(self, holding: Holding) -> None:
        del self.holdings[holding]
        self._unlist(holding)

    def _list(self, holding: Holding) -> None:
        """Put a holding in the views of the future."""
        if holding.ends_at != inf:
            insort(self.ends, (holding.ends_at, holding.serial, holding))
        for projection in self._projections:
            if holding.ends_at > projection.time:
                projection.free.take(holding.claim)

    def _unlist(self, holding: Holding) -> None:
        if holding.ends_at != inf:
            del self.ends[bisect_left(self.ends, (holding.ends_at, holding.serial))]
        if self._projections:
            for projection in self._projections:
                if holding.ends_at > projection.time:
                    projection.free.give(holding.claim)
            self._updates_left -= 1
            if not self._updates_left:
                self._projections = []

    def _charge(self, holding: Holding, allocation: Allocation) -> None:
        index = self.index
        nodes = []
        gpus = []
        for name, part in allocation.parts.items():
            if (node := index.numbers.get(name)) is not None:
                nodes.append((node, part.tasks, (part.cores & index.layouts[node].ids).bit_count()))
                self.free.core_ids[node] &= ~part.cores
                shares = dict(part.gpus)
                ids = ((gpu, index.gpus[gpu].id) for gpu in index.gpus_on[node])
                gpus += [(gpu, shares[gpu_id]) for gpu, gpu_id in ids if gpu_id in shares]
        amounts = [
            (index.account_numbers[account], amount)
            for account, amount in allocation.charges.items()
            if account in index.account_numbers
        ]
        holding.allocation = allocation
        holding.claim = Claim(self._usable_cores(nodes), nodes, gpus, amounts)
        self.free.take(holding.claim)

    def _refund(self, holding: Holding) -> None:
        index, parts = self.index, holding.allocation.parts
        for node, _, _ in holding.claim.nodes:
            self.free.core_ids[node] |= parts[index.names[node]].cores & index.layouts[node].ids
        self.free.give(holding.claim)
        self.releases += 1

    def _usable_cores(self, nodes: Collection[tuple[int, int, int]]) -> int:
        return sum(cores for node, _, cores in nodes if self.index.names[node] not in self.drained)

    def _gpus_by_node(self, claim: Claim) -> dict[int, list[tuple[int, int]]]:
        by_node: dict[int, list[tuple[int, int]]] = {}
        for gpu, share in claim.gpus:
            by_node.setdefault(self.index.gpu_nodes[gpu], []).append((gpu, share))
        return by_node
