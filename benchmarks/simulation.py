"""The figures of docs/simulator.md.

Run it as `python benchmarks/simulation.py [STUDY…]`. The logs belong to others and are not in the
repository: NESTOR_TEST_DATA names the folder that holds traces/ and burst-buffer/.
"""

import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import geometric_mean

from nestor.resources.graph import FILESYSTEM, NODE, SWITCH, Edge, ResourceGraph, Vertex
from nestor.simulator import Metrics, Trace, Workload, generate, read_trace, simulate

DATA = Path(os.environ.get("NESTOR_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
MB, GB = 10**6, 10**9
LOGS = {
    "KTH": "KTH-SP2-sc15",
    "SDSC": "SDSC-SP2-sc15",
    "SuperNode": "HCMUT-SuperNodeXP-2017-batsim",
    "Curie": "CEA-Curie-sc15",
    "KTH, raw": "KTH-SP2-1996-2.1-cln",
    "SuperNode, raw": "HCMUT-SuperNodeXP-2017-1.0",
    "HPC2N": "HPC2N-2002-head",
    "NASA": "NASA-iPSC-1993-3.1-cln",
    "Lublin": "lublin_256",
}
MAIN_LOGS = ("KTH", "SDSC", "SuperNode")
PUBLISHED_WAITS = {  # by log, scheduler and predictor
    ("KTH", "easy", "exact"): 6328,
    ("SDSC", "easy", "exact"): 17_337,
    ("Curie", "easy", "exact"): 4946,
    ("SuperNode", "easy", "exact"): 121_380,
    ("KTH", "easy", "limit"): 6837,
    ("SDSC", "easy", "limit"): 20_498,
    ("Curie", "easy", "limit"): 6369,
    ("SuperNode", "easy", "limit"): 160_158,
    ("SuperNode", "fattened", "limit"): 156_434,
    ("SuperNode", "deviation", "limit"): 140_861,
}
RIVALS = ("fcfs", "sjf", "fpfs", "greedy", "fattened", "deviation")


def log_path(log: str) -> Path:
    return DATA / "traces" / f"{LOGS[log]}.swf.gz"


@cache
def replay(log: str, scheduler: str, predictor: str = "limit") -> Metrics:
    return simulate(read_trace(log_path(log)), scheduler, predictor=predictor).metrics


def generated(workload: Workload, machine: ResourceGraph) -> Trace:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "generated.json")
        path.write_text(generate(workload))
        return read_trace(path, machine=machine)


def switch_tree(nodes: int, leaf: int, pod: int, file_system: int | None = None) -> ResourceGraph:
    """So many nodes under a leaf switch and in a pod, with the bandwidths of Herbein et al."""
    links: dict[tuple[str, str], int] = {}
    for node in range(nodes):
        links[f"leaf{node // leaf}", f"pod{node // pod}"] = 216 * GB
        links[f"pod{node // pod}", "core"] = 432 * GB
    vertices = [Vertex(f"n{node}", NODE) for node in range(nodes)]
    vertices += [Vertex(name, SWITCH) for name in [*(source for source, _ in links), "core"]]
    edges = [Edge(f"n{node}", f"leaf{node // leaf}") for node in range(nodes)]
    edges += [Edge(*ends, bandwidth) for ends, bandwidth in links.items()]
    edges.append(Edge("core", "pfs", file_system))
    return ResourceGraph([*vertices, Vertex("pfs", FILESYSTEM)], edges)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def summary(metrics: Metrics) -> tuple[str, str, str]:
    slowdown = f"{metrics.mean_bounded_slowdown:,.1f}"
    return slowdown, f"{metrics.mean_wait:,.0f}", f"{metrics.max_wait:,.0f}"


def ratios(log: str, scheduler: str) -> tuple[float, float, float]:
    ours, easy = replay(log, scheduler), replay(log, "easy")
    return (
        ours.mean_bounded_slowdown / easy.mean_bounded_slowdown,
        ours.mean_wait / easy.mean_wait,
        ours.max_wait / easy.max_wait,
    )


def published() -> None:
    header("Log", "Scheduler", "Predictor", "Published wait", "Mean wait", "Off by", "Longest wait")
    for key, wait in PUBLISHED_WAITS.items():
        metrics = replay(*key)
        _, mean, longest = summary(metrics)
        row(*key, f"{wait:,}", mean, f"{metrics.mean_wait / wait - 1:+.2%}", longest)


def adaptive(logs: tuple[str, ...] = MAIN_LOGS) -> None:
    header("Log", "Bounded slowdown", "Mean wait", "Longest wait")
    for log in logs:
        cells = zip(summary(replay(log, "adaptive")), ratios(log, "adaptive"), strict=True)
        row(log, *(f"{cell} ({ratio:.2f})" for cell, ratio in cells))
    mean = geometric_mean(ratios(log, "adaptive")[0] for log in logs)
    print(f"Geometric mean of the ratios of bounded slowdown: {mean:.2f}")


def other_logs() -> None:
    adaptive(tuple(log for log in LOGS if log not in (*MAIN_LOGS, "Curie")))


def rivals() -> None:
    header("Scheduler", "Bounded slowdown", "Mean wait", "Longest wait, worst log")
    for scheduler in ("adaptive", *RIVALS):
        slowdowns, waits, longest = zip(*(ratios(log, scheduler) for log in MAIN_LOGS), strict=True)
        figures = geometric_mean(slowdowns), geometric_mean(waits), max(longest)
        row(f"`{scheduler}`", *(f"{figure:.2f}" for figure in figures))


def io() -> None:
    header("Rates", "Short by", "Mode", "Blocked", "Efficiency", "Computing", "Turnaround")
    mixed = Workload(nodes=3888, jobs=600, load=1.2)
    for name, rates in ("equal", (18 * MB,)), ("mixed", mixed.io_rates):
        for shortfall in 0, 10, 20, 30:
            machine = switch_tree(3888, 18, 324, 70 * GB * (100 - shortfall) // 100)
            trace = generated(replace(mixed, io_rates=rates), machine)
            for mode in "ignorant", "aware":
                metrics = simulate(trace, io_aware=mode == "aware").metrics
                computing = metrics.utilization * metrics.efficiency
                shares = (
                    f"{x:.1%}" for x in (metrics.blocked_share, metrics.efficiency, computing)
                )
                row(name, f"{shortfall}%", mode, *shares, f"{metrics.mean_response:,.0f}")


def burst_buffer() -> None:
    header("Part", "Scheduler", "Bounded slowdown", "Mean wait", "Longest wait", "Cores", "Buffer")
    for part, path in enumerate(sorted((DATA / "burst-buffer").glob("*.json.gz"))):
        trace = read_trace(path, resources={"bb": "480GB"})
        for scheduler in "easy", "bbsched":
            metrics = simulate(trace, scheduler).metrics
            shares = (f"{metrics.utilization_by_pool[pool]:.1%}" for pool in ("core", "bb"))
            row(part, scheduler, *summary(metrics), *shares)


def topology() -> None:
    header("Placement", "Mean pairwise hops", "Mean wait")
    trace = generated(Workload(nodes=1296, io_rates=()), switch_tree(1296, 18, 324))
    for placement in "pack", "topology":
        metrics = simulate(trace, placement=placement).metrics
        row(f"`{placement}`", f"{metrics.mean_hops:.2f}", f"{metrics.mean_wait:,.0f}")


def speed() -> None:
    def parse() -> object:
        with gzip.open(log_path("KTH"), "rt") as file:
            return sum(sum(map(float, line.split())) for line in file if line[0] != ";")

    def run() -> object:
        return simulate(read_trace(log_path("KTH"))).metrics

    def cpu_seconds(work: Callable[[], object]) -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    rounds = [(cpu_seconds(run), cpu_seconds(parse)) for _ in range(3)]
    ours, plain = map(min, zip(*rounds, strict=True))
    print(f"\nEASY on KTH: {ours:.2f} s; parsing {plain:.3f} s; {ours / plain:.1f}x (at most 30x)")


def memory() -> None:
    command = [sys.executable, "-m", "nestor", "simulate", "--json", str(log_path("Curie"))]
    (result,) = json.loads(subprocess.check_output(command))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"\nEASY on Curie: {result['jobs']:,} jobs in {usage.ru_utime + usage.ru_stime:.0f} s "
        f"and {usage.ru_maxrss * 1024 / MB:.0f} MB (at most 1,000 MB)"
    )


STUDIES: dict[str, Callable[[], None]] = {
    study.__name__: study
    for study in (
        speed,
        memory,
        published,
        adaptive,
        other_logs,
        rivals,
        io,
        burst_buffer,
        topology,
    )
}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(STUDIES)
    if not set(chosen) <= STUDIES.keys():
        sys.exit(f"choose from the studies {', '.join(STUDIES)}")
    for name in chosen:
        STUDIES[name]()
