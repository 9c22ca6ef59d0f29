"""Finds what this process may use of the node it runs on, from /proc and /sys alone."""

import os
from collections.abc import Mapping
from pathlib import Path

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.resources.gpus import GPU_VARIABLES, discover_gpus, gpu_environment
from nestor.resources.graph import NODE, Core, Vertex
from nestor.resources.sysfs import read_fields, read_ids, read_value

__all__ = ["GPU_VARIABLES", "discover_node", "gpu_environment", "unbound_cores"]


def discover_node(
    name: str,
    *,
    cores: int | None = None,
    environ: Mapping[str, str] = os.environ,
    root: Path = Path("/"),
) -> Vertex:
    """This node. `cores` takes the first so many; if there are fewer, tasks are not bound."""
    if cores is not None and not 1 <= cores <= limits.CORES_PER_NODE:
        raise RefusedError(f"a node cannot have {cores} cores; give 1 to {limits.CORES_PER_NODE}")
    found = _allowed_cores(root)[: _cpu_quota(root)]
    if cores is not None:
        found = found[:cores] if cores <= len(found) else unbound_cores(cores)
    pools = {"memory": min(bounds)} if (bounds := _memory_bounds(root)) else {}
    return Vertex(name, NODE, pools, cores=found, gpus=discover_gpus(environ, root))


def unbound_cores(count: int) -> tuple[Core, ...]:
    """Cores that are counted, but stand for no particular CPU."""
    return tuple(map(Core, range(count)))


def _allowed_cores(root: Path) -> tuple[Core, ...]:
    system = root / "sys/devices/system"
    numa_of_cpu = {
        cpu: int(domain.name.removeprefix("node"))
        for domain in system.glob("node/node[0-9]*")
        for cpu in read_ids(domain / "cpulist")
    }
    allowed = os.sched_getaffinity(0)  # the kernel has already cut this down to the cgroup's cpuset
    cores: list[Core] = []
    for cpu in sorted(allowed):
        if cpu in allowed:
            siblings = read_ids(system / f"cpu/cpu{cpu}/topology/thread_siblings_list")
            threads = allowed & {cpu, *siblings}
            allowed = allowed - threads
            cores.append(Core(0, tuple(sorted(threads)), numa_of_cpu.get(cpu, 0)))
    cores.sort(key=lambda core: core.numa)
    return tuple(core._replace(id=index) for index, core in enumerate(cores))


def _cpu_quota(root: Path) -> int | None:
    """How many cores the cgroups' CPU time keeps busy, if they limit it."""
    quotas = []
    for group in _cgroups(root, "cpu"):
        quota, _, period = read_value(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = (read_value(group / f"cpu.cfs_{key}_us") for key in ("quota", "period"))
        if quota.isdecimal() and period.isdecimal() and int(period):
            quotas.append(max(1, int(quota) // int(period)))
    return min(quotas, default=None)


def _memory_bounds(root: Path) -> list[int]:
    """The node's memory in bytes, and each cgroup's limit on it."""
    values = [
        read_value(group / file)
        for group in _cgroups(root, "memory")
        for file in ("memory.max", "memory.limit_in_bytes")
    ]
    bounds = [int(value) for value in values if value.isdecimal()]
    total_kib = read_fields(root / "proc/meminfo", ":").get("MemTotal", "").removesuffix(" kB")
    return [*bounds, int(total_kib) * 1024] if total_kib.isdecimal() else bounds


def _cgroups(root: Path, controller: str) -> list[Path]:
    """This process's cgroups, in version 1 or 2, and their ancestors, whose limits hold too."""
    groups = []
    for line in read_value(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(path.lstrip("/"))
            groups += [mount / group for group in (own, *own.parents)]
    return groups
