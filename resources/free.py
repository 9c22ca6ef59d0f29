"""What is free at one moment, now or in a plan, and the claims that change it.

Both count cores and ignore their ids, which the ledger picks only when a job really starts.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from nestor.resources.bitsets import bitset
from nestor.resources.cuts import Cut
from nestor.resources.index import GraphIndex, Routes

IDLE = 1 << 30  # added to the level of a node that no job uses, so that it sorts last
CUT_UPDATES = 64  # after so many with no use, a cut is not worth its upkeep


class Claim:
    """A job's place, by the numbers of a `GraphIndex`."""

    __slots__ = ("amounts", "cores", "gpus", "nodes")

    def __init__(
        self,
        cores: int,
        nodes: Sequence[tuple[int, int, int]],
        gpus: Sequence[tuple[int, int]] = (),
        amounts: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.cores = cores  # in all, on nodes that are not drained
        self.nodes = nodes  # (node, tasks, cores)
        self.gpus = gpus  # (GPU, thousandths)
        self.amounts = amounts  # (account, amount)


class Free:
    """Free amounts. They are negative where a graph has shrunk under running jobs."""

    __slots__ = (
        "amounts",
        "core_ids",
        "cores",
        "cuts",
        "gpus",
        "index",
        "levels",
        "total_cores",
        "total_gpus",
        "usable",
        "with_gpus",
    )

    def __init__(self, index: GraphIndex) -> None:
        """An idle machine."""
        self.index = index
        self.cores = array("i", index.sizes)
        self.gpus = array("i", [gpu.thousandths for gpu in index.gpus])
        self.amounts = index.capacities[:]
        self.core_ids = [layout.ids for layout in index.layouts]  # copies share it, as a hint
        self.usable = index.all_nodes  # not drained
        self.with_gpus = bitset(set(index.gpu_nodes))  # nodes with some share of a GPU free
        self.total_cores = sum(self.cores)  # on usable nodes
        self.total_gpus = sum(self.gpus)
        self.cuts: dict[tuple[int, int], Cut] = {}
        self.levels: dict[int, int] = {}  # nodes by their number of free cores, if any
        for node, size in enumerate(index.sizes):
            if size:
                self.levels[size + IDLE] = self.levels.get(size + IDLE, 0) | 1 << node

    def copy(self) -> Free:
        twin = Free.__new__(Free)
        twin.index, twin.core_ids, twin.usable = self.index, self.core_ids, self.usable
        twin.cores, twin.gpus, twin.amounts = self.cores[:], self.gpus[:], self.amounts[:]
        twin.total_cores, twin.total_gpus = self.total_cores, self.total_gpus
        twin.levels, twin.with_gpus = self.levels.copy(), self.with_gpus
        twin.cuts = {key: cut.copy() for key, cut in self.cuts.items()} if self.cuts else {}
        return twin

    def idle_nodes(self) -> int:
        return sum(nodes for level, nodes in self.levels.items() if level > IDLE)

    def with_cores(self, count: int) -> int:
        """The nodes that have at least so many cores free."""
        return sum(nodes for level, nodes in self.levels.items() if level & ~IDLE >= count)

    def cut_off(self, routes: Routes, least: int) -> int:
        """Nodes behind a shared account with less than `least` free, though perhaps not all."""
        key = id(routes), least  # the index keeps its routes alive
        if key not in self.cuts:
            self.cuts[key] = Cut(routes, least)
        return self.cuts[key].nodes(self.amounts)

    def set_usable(self, node: int, usable: bool) -> None:
        if usable != bool(self.usable >> node & 1):
            self.usable ^= 1 << node
            self.total_cores += self.cores[node] if usable else -self.cores[node]

    def take(self, claim: Claim) -> None:
        self._change(claim, -1)

    def give(self, claim: Claim) -> None:
        self._change(claim, +1)

    def covers(self, claim: Claim, *, amounts: bool = True) -> bool:
        """Whether all of a claim is free, or with `amounts` off, its cores and GPUs."""
        return (
            all(self.cores[node] >= cores for node, _, cores in claim.nodes)
            and all(self.gpus[gpu] >= share for gpu, share in claim.gpus)
            and (not amounts or all(self.amounts[key] >= amount for key, amount in claim.amounts))
        )

    def excess_over(self, other: Free, within: Claim) -> Claim:
        """How much more is free here than in `other`, of the things that a claim touches."""
        nodes = [
            (node, 0, excess)
            for node, _, _ in within.nodes
            if (excess := self.cores[node] - max(0, other.cores[node])) > 0
        ]
        return Claim(
            sum(cores for _, _, cores in nodes),
            nodes,
            [(g, more) for g, _ in within.gpus if (more := self.gpus[g] - other.gpus[g]) > 0],
            [
                (account, more)
                for account, _ in within.amounts
                if (more := self.amounts[account] - other.amounts[account]) > 0
            ],
        )

    def _change(self, claim: Claim, sign: int) -> None:
        self.total_cores += sign * claim.cores
        free_cores, levels, sizes = self.cores, self.levels, self.index.sizes
        for node, _, cores in claim.nodes:
            before = free_cores[node]
            after = free_cores[node] = before + sign * cores
            bit = 1 << node
            if before > 0:
                level = before + IDLE if before == sizes[node] else before
                if others := levels[level] ^ bit:
                    levels[level] = others
                else:
                    del levels[level]
            if after > 0:
                level = after + IDLE if after == sizes[node] else after
                levels[level] = levels.get(level, 0) | bit
        amounts = self.amounts
        for account, amount in claim.amounts:
            amounts[account] += sign * amount
        if self.cuts and claim.amounts:
            for key, cut in list(self.cuts.items()):
                cut.unseen.append(claim.amounts)
                if len(cut.unseen) > CUT_UPDATES:
                    del self.cuts[key]
        if claim.gpus:
            self._change_gpus(claim, sign)

    def _change_gpus(self, claim: Claim, sign: int) -> None:
        gpus = self.gpus
        for gpu, share in claim.gpus:
            self.total_gpus -= max(0, gpus[gpu])
            gpus[gpu] += sign * share
            self.total_gpus += max(0, gpus[gpu])
        for node in {self.index.gpu_nodes[gpu] for gpu, _ in claim.gpus}:
            if any(gpus[gpu] > 0 for gpu in self.index.gpus_on[node]):
                self.with_gpus |= 1 << node
            else:
                self.with_gpus &= ~(1 << node)
