"""What `--fan-out` saves the root, and what it costs in rate and balance.

Run it as `python benchmarks/fan_out.py [ELEMENTS]` on a quiet machine. Both arrays run on 8 cores
as `--cores 8` pretends them, so on a smaller machine they share its real ones alike.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from instances import instance

CORES = 8
TREE = (4, 2)
SLOW, SLOW_SECONDS, QUICK, QUICK_SECONDS = 160, 1.0, 4000, 0.02


class Run(NamedTuple):
    rate: float
    cpu_by_level: list[float]  # seconds an element, in all the leaders of a level together


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 10**9


def run_true(elements: int, fan_out: tuple[int, ...] | None) -> Run:
    """The rate and the root's CPU time cover the whole array; the children's leave out start-up."""
    with instance(cores=CORES) as client:
        client.submit(["/bin/true"], array=CORES).wait()
        root = client.info()["pid"]
        root_before, began = cpu_seconds(root), time.perf_counter()
        job = client.submit(["/bin/true"], array=elements, fan_out=fan_out)
        levels = [0.0] * (1 + len(fan_out or ()))
        if fan_out:
            client.wait(f"{job}_{elements // 10}")
            sample_levels(root, levels)
        assert job.wait().counts["completed"] == elements
        seconds = time.perf_counter() - began
        levels[0] = (cpu_seconds(root) - root_before) / elements
    return Run(elements / seconds, levels)


def sample_levels(root: int, levels: list[float], seconds: float = 10.0) -> None:
    def depth(process: psutil.Process) -> int:
        return sum("nestor.broker.leader" in each.cmdline() for each in process.parents())

    below = psutil.Process(root).children(recursive=True)
    pids = {}
    for process in below:
        try:
            if "nestor.broker.leader" in process.cmdline():
                pids[process.pid] = depth(process)
        except psutil.NoSuchProcess:
            continue
    before, first_pid = {pid: cpu_seconds(pid) for pid in pids}, newest_pid()
    time.sleep(seconds)
    spawned = (newest_pid() - first_pid) % int(Path("/proc/sys/kernel/pid_max").read_text())
    for pid, level in pids.items():
        levels[level] += (cpu_seconds(pid) - before[pid]) / spawned


def newest_pid() -> int:
    """On a quiet machine, new pids count the elements without asking any leader."""
    return int(Path("/proc/loadavg").read_text().split()[-1])


def skewed_ratio() -> float:
    """Quick elements set the chunks' size, and then a run of slow ones falls into one chunk."""
    items = [QUICK_SECONDS] * (QUICK // 2) + [SLOW_SECONDS] * SLOW + [QUICK_SECONDS] * (QUICK // 2)
    with instance(cores=CORES) as client:
        began = time.perf_counter()
        status = client.submit(
            ["sleep", "{item}"], items=list(map(str, items)), fan_out=TREE
        ).wait()
        assert status.state == "completed"
        return (time.perf_counter() - began) / (sum(items) / CORES)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 60_000
    flat, tree = run_true(count, None), run_true(count, TREE)
    root, middle, leaves = (1e6 * seconds for seconds in tree.cpu_by_level)
    flat_root = 1e6 * flat.cpu_by_level[0]
    projected = min(1e6 / root, TREE[0] * 1e6 / middle, TREE[0] * TREE[1] * 1e6 / leaves)
    print(f"root CPU an element: {root:.1f} us, flat {flat_root:.0f} us")
    print(f"  1/{flat_root / root:.0f} of flat, target 1/50")
    print(f"in the middle leaders {middle:.1f} us, in the leaves' {leaves:.0f} us")
    print(f"rate: {tree.rate:.0f} a second, flat {flat.rate:.0f}")
    print(f"  {tree.rate / flat.rate:.2f} of flat, target 0.85")
    print(f"projection, with a core for each leader: {projected:,.0f} a second")
    print(f"a skewed array takes {skewed_ratio():.2f} of its ideal, target 1.2")
