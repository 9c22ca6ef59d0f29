"""What many nodes cost: the job rate, the leader's CPU time, start-up, and a follower's memory.

Run it as `python benchmarks/cluster.py [--quick]` on a quiet machine. The comparison with `srun`
needs root and the packages that tests/support/testbed names, and is left out without them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from instances import instance

from nestor.api import Client

TESTBED = Path(__file__).resolve().parents[1] / "tests" / "support" / "testbed"
CPUS = len(os.sched_getaffinity(0))
FAN_OUT = 4
NODE_COUNTS = (4, 16, 64)
TESTBED_NODES = 3
MB = 10**6

Row = tuple[str, str, str]


def emulated(nodes: int) -> Any:
    return instance(emulate=True, nodes=nodes, cores=max(1, CPUS // nodes), fan_out=FAN_OUT)


def array_rate(client: Client, jobs: int) -> float:
    began = time.perf_counter()
    status = client.submit(["/bin/true"], array=jobs).wait()
    assert status.state == "completed", status
    return jobs / (time.perf_counter() - began)


def xargs_rate(jobs: int, parallel: int, *command: str) -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", "-n1", f"-P{parallel}", *command], input=b"x\n" * jobs, check=True)
    return jobs / (time.perf_counter() - began)


def against_xargs(jobs: int, rounds: int) -> list[Row]:
    with emulated(4) as client:
        cores = client.resources()["total"]["core"]
        pairs = [
            (array_rate(client, jobs), xargs_rate(jobs, cores, "/bin/true")) for _ in range(rounds)
        ]
    return compare("4 emulated nodes", f"xargs -P{cores}", pairs, "at least 0.6")


def compare(ours: str, baseline: str, pairs: list[tuple[float, float]], goal: str) -> list[Row]:
    return [
        (f"/bin/true, {ours}", f"{median(rate for rate, _ in pairs):,.0f}/s", ""),
        (f"/bin/true, {baseline}", f"{median(rate for _, rate in pairs):,.0f}/s", ""),
        ("  ratio", f"{median(a / b for a, b in pairs):.2f}", goal),
    ]


def leader_microseconds(client: Client, jobs: int) -> float:
    leader = psutil.Process(client.info()["pid"])
    before = sum(leader.cpu_times()[:2])
    array_rate(client, jobs)
    return (sum(leader.cpu_times()[:2]) - before) / jobs * 1e6


def follower_bytes(client: Client) -> int:
    """The resident memory of the largest follower, with its launcher."""
    return max(
        sum(process.memory_info().rss for process in (child, *child.children()))
        for child in psutil.Process(client.info()["supervisor_pid"]).children()
        if "nestor.broker.follower" in child.cmdline()
    )


def scaling(jobs: int, rounds: int) -> list[Row]:
    rows, costs = [], []
    for nodes in NODE_COUNTS:
        began = time.perf_counter()
        with emulated(nodes) as client:
            assert client.submit(["/bin/true"], nodes=nodes).wait().state == "completed"
            seconds = time.perf_counter() - began
            costs.append(median(leader_microseconds(client, jobs) for _ in range(rounds)))
            memory = follower_bytes(client)
        rows += [
            (f"{nodes} nodes: start, and run a job on all", f"{seconds:.1f} s", ""),
            ("  leader's CPU time a job", f"{costs[-1]:.0f} µs", ""),
            ("  a follower and its launcher", f"{memory / MB:.1f} MB", "under 50 MB"),
        ]
    return [
        *rows,
        ("Leader's CPU, most over least", f"{max(costs) / min(costs):.2f}", "at most 1.5"),
    ]


def against_srun(jobs: int, rounds: int) -> list[Row]:
    if os.geteuid() or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        return [("/bin/true, in Slurm", "not run", "needs root and Slurm")]
    inside = [sys.executable, __file__, "--in-allocation", str(jobs), str(rounds)]
    allocate = ["salloc", "-Q", f"-N{TESTBED_NODES}", f"-n{2 * TESTBED_NODES}"]
    output = subprocess.check_output([TESTBED, f"-N{TESTBED_NODES}", "--", *allocate, *inside])
    return compare(f"{TESTBED_NODES} Slurm nodes", "srun steps", json.loads(output), "at least 15")


def in_allocation(jobs: int, rounds: int) -> list[tuple[float, float]]:
    step = ["srun", "-Q", "-N1", "-n1", "--exact", "/bin/true"]
    with instance() as client:
        ours = [array_rate(client, jobs) for _ in range(rounds)]
    return [(rate, xargs_rate(jobs // 50, 2 * TESTBED_NODES, *step)) for rate in ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round of each")
    parser.add_argument("--in-allocation", nargs=2, type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every broker compiles its source anew
    if arguments.in_allocation:
        print(json.dumps(in_allocation(*arguments.in_allocation)))
        return
    jobs, rounds = (3000, 1) if arguments.quick else (10_000, 3)
    print(f"{CPUS} CPUs, {jobs:,} jobs a round, medians of {rounds}, fan-out {FAN_OUT}\n")
    for measure in (against_xargs, scaling, against_srun):
        for name, figure, goal in measure(jobs, rounds):
            print(f"{name:<40}{figure:>12}   {goal}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
