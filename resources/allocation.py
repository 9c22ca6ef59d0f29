"""What one job holds: ids of cores and GPUs on its nodes, and amounts of pools and edges.

An allocation speaks in names and ids, so it means the same to a parent and its child, and before
and after a restart.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

CORE = "core"
GPU = "gpu"
MEMORY = "memory"
IO = "io"  # the pool of a file system that counts the bandwidth into it
WHOLE_GPU = 1000  # GPUs are counted in thousandths


class Account(NamedTuple):
    """Something that an amount is charged to: a pool on a vertex, or the edge to `target`."""

    vertex: str
    pool: str = ""
    target: str = ""

    def __str__(self) -> str:
        if self.target:
            return f"edge {self.vertex} -> {self.target}"
        return f"pool {self.pool} of {self.vertex}"


class Part(NamedTuple):
    """The ids that a job holds on one node."""

    tasks: int = 0
    cores: int = 0  # a bitset of core ids
    gpus: tuple[tuple[int, int], ...] = ()  # (id, thousandths)


_NO_PART = Part()
_NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Allocation:
    """An immutable set of resources. Allocations add and subtract."""

    __slots__ = ("charges", "parts")

    def __init__(
        self, parts: Mapping[str, Part] = _NOTHING, charges: Mapping[Account, int] = _NOTHING
    ) -> None:
        self.parts = parts  # by node, in rank order
        self.charges = charges

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(self.parts)

    def tasks_on(self, node: str) -> int:
        return self.parts.get(node, _NO_PART).tasks

    def totals(self) -> dict[str, float]:
        """Amounts by pool name, leaving out those of which nothing is held."""
        parts = self.parts.values()
        totals: dict[str, float] = {
            CORE: sum(part.cores.bit_count() for part in parts),
            GPU: whole_gpus(sum(share for part in parts for _, share in part.gpus)),
        }
        for account, amount in self.charges.items():
            if account.pool:
                totals[account.pool] = totals.get(account.pool, 0) + amount
        return {pool: amount for pool, amount in totals.items() if amount}

    def on(self, nodes: Iterable[str]) -> Allocation:
        """The part on these nodes, with their own pools and links but nothing that they share."""
        chosen = set(nodes)
        return Allocation(
            {node: part for node, part in self.parts.items() if node in chosen},
            {key: amount for key, amount in self.charges.items() if key.vertex in chosen},
        )

    def pack(self) -> list[Any]:
        parts = [
            [node, tasks, f"{cores:x}", [list(gpu) for gpu in gpus]]
            for node, (tasks, cores, gpus) in self.parts.items()
        ]
        return [parts, [[*account, amount] for account, amount in self.charges.items()]]

    @classmethod
    def unpack(cls, data: Any) -> Allocation:
        parts, charges = data
        return cls(
            {
                node: Part(tasks, int(cores, 16), tuple(map(tuple, gpus)))
                for node, tasks, cores, gpus in parts
            },
            {Account(vertex, pool, target): amount for vertex, pool, target, amount in charges},
        )

    def __add__(self, other: Allocation) -> Allocation:
        parts = dict(self.parts)
        for node, extra in other.parts.items():
            tasks, cores, gpus = parts.get(node, _NO_PART)
            parts[node] = Part(
                tasks + extra.tasks,
                cores | extra.cores,
                tuple(sorted(_combine(dict(gpus), extra.gpus, +1).items())),
            )
        return Allocation(parts, _combine(self.charges, other.charges.items(), +1))

    def __sub__(self, other: Allocation) -> Allocation:
        parts = {}
        for node, part in self.parts.items():
            gone = other.parts.get(node, _NO_PART)
            cores = part.cores & ~gone.cores
            gpus = tuple(_combine(dict(part.gpus), gone.gpus, -1).items())
            if cores or gpus:
                parts[node] = Part(max(part.tasks - gone.tasks, 1 if cores else 0), cores, gpus)
        return Allocation(parts, _combine(self.charges, other.charges.items(), -1))

    def __bool__(self) -> bool:
        return bool(self.charges) or any(part.cores or part.gpus for part in self.parts.values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Allocation):
            return NotImplemented
        return self.parts == other.parts and self.charges == other.charges

    def __hash__(self) -> int:
        return hash((frozenset(self.parts.items()), frozenset(self.charges.items())))

    def __repr__(self) -> str:
        return f"Allocation({dict(self.parts)}, {dict(self.charges)})"


def whole_gpus(thousandths: int) -> float:
    """A number of GPUs as people count them: an int unless there is a fraction."""
    return thousandths / WHOLE_GPU if thousandths % WHOLE_GPU else thousandths // WHOLE_GPU


def _combine(
    amounts: Mapping[Any, int], changes: Iterable[tuple[Any, int]], sign: int
) -> dict[Any, int]:
    result = dict(amounts)
    for key, change in changes:
        result[key] = result.get(key, 0) + sign * change
    return {key: amount for key, amount in result.items() if amount > 0}
