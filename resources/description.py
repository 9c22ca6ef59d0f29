"""What a user says of a vertex, in a machine file or in a graph, and the vertex that it means."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.documents import Section
from nestor.protocol.formats.input_files import naming
from nestor.protocol.formats.quantities import parse_amount, parse_size
from nestor.resources.discovery import unbound_cores
from nestor.resources.graph import FILESYSTEM, NODE, Gpu, Vertex
from nestor.resources.hwloc import read_hwloc

_GPUS_PER_NODE = 1024
# Any name makes a pool, so these slips would otherwise pass as pools that nothing asks for.
_MISTAKEN_POOLS = {
    **dict.fromkeys(("cores", "cpu", "cpus", "ncpus"), "core"),
    **dict.fromkeys(("gpus", "ngpus"), "gpu"),
    **dict.fromkeys(("mem", "ram"), "memory"),
}
_shared_cores = lru_cache(maxsize=16)(unbound_cores)


class VertexEntry(Section):
    names: str | list[str]
    type: str = Field(min_length=1)
    has: dict[str, Any] = Field(default_factory=dict)
    properties: list[str] = Field(default_factory=list)
    hwloc: str | None = None


def describe(entry: VertexEntry, folder: Path = Path()) -> Vertex:
    """What all the vertices of an entry share, so that 10,000 nodes hold one tuple of cores."""
    pools = {pool: _amount(pool, value) for pool, value in entry.has.items()}
    spelling = re.sub(r"[\W_]", "", entry.type.lower()).removesuffix("s")
    if spelling in (NODE, FILESYSTEM) and entry.type != spelling:
        raise RefusedError(f'the type {entry.type!r:.40} is misspelt; use type = "{spelling}"')
    if entry.type != NODE and (entry.hwloc or "core" in pools or "gpu" in pools):
        raise RefusedError(f'a {entry.type!r:.40} cannot have cores or GPUs; use type = "node"')
    for name in entry.properties:
        check_word("property", name)
    node = read_hwloc(folder / entry.hwloc) if entry.hwloc else Vertex("", entry.type)
    cores, gpus = node.cores, node.gpus
    if (count := pools.pop("core", None)) is not None:
        if not 1 <= count <= limits.CORES_PER_NODE:
            raise RefusedError(f"has {count} cores; give 1 to {limits.CORES_PER_NODE}")
        cores = cores[:count] if count <= len(cores) else _shared_cores(count)
    if (count := pools.pop("gpu", None)) is not None:
        if count > _GPUS_PER_NODE:
            raise RefusedError(f"has {count} GPUs; give at most {_GPUS_PER_NODE}")
        gpus = gpus[:count] + tuple(Gpu(id, str(id)) for id in range(len(gpus), count))
    return Vertex("", entry.type, {**node.pools, **pools}, frozenset(entry.properties), cores, gpus)


def _amount(pool: str, value: object) -> int:
    check_word("pool", pool)
    meant = _MISTAKEN_POOLS.get(pool.lower(), pool.lower())
    if meant in _MISTAKEN_POOLS.values() and meant != pool:
        raise RefusedError(f"has {pool}, which Nestor calls {meant}; rename it")
    with naming(pool):
        if pool == "memory":
            return parse_size(str(value), bare=False)
        if pool in ("core", "gpu") and not str(value).strip().isdecimal():
            raise RefusedError(f"{value!r:.60} is not a count; write a whole number")
        return parse_amount(str(value))


def check_word(kind: str, name: str) -> None:
    if not re.fullmatch(r"\w[\w.:+/-]*", name):
        raise RefusedError(f"{name!r:.60} cannot name a {kind}; use letters, digits, _ and -")
