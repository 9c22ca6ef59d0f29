"""How scheduling scales from 100 to 10,000 nodes of 64 cores under a switch tree.

Run it as `python benchmarks/scheduling.py`. All times are CPU times.
"""

import gc
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from pathlib import Path
from random import Random
from statistics import median, quantiles

from nestor.protocol.shape import Shape
from nestor.resources.graph import ResourceGraph
from nestor.resources.machine import read_machine
from nestor.scheduler_plugins.engine.dispatcher import Demand, Dispatcher, Running, Waiting

SMALL, LARGE = 100, 10_000
CORES = 64
NODES_PER_LEAF = 20
MB = 10**6
# MB/s that jobs write from each node. A leaf switch carries 100 a node and the file system 80.
RATES = {"ample": (20, 60), "scarce": (20, 160)}
WAITING_JOBS = 100_000
SAMPLES = 2000
ROUNDS = 20  # the cases of a comparison take turns, so that they share the machine's moods

Step = Callable[[], object]
ids = count()


def machine_file(nodes: int) -> str:
    leaves = nodes // NODES_PER_LEAF
    tables = [
        f'[[vertex]]\nnames = "n[0-{nodes - 1}]"\ntype = "node"\n'
        f'has = {{ core = {CORES}, memory = "256GiB" }}',
        f'[[vertex]]\nnames = "leaf[0-{leaves - 1}],spine"\ntype = "switch"',
        '[[vertex]]\nnames = "pfs"\ntype = "filesystem"',
    ]
    edges = [
        (f"n[{leaf * NODES_PER_LEAF}-{(leaf + 1) * NODES_PER_LEAF - 1}]", f"leaf{leaf}", 1000)
        for leaf in range(leaves)
    ]
    edges += [
        (f"leaf[0-{leaves - 1}]", "spine", 100 * NODES_PER_LEAF),
        ("spine", "pfs", 80 * nodes),
    ]
    tables += [f'[[edge]]\nfrom = "{a}"\nto = "{b}"\nbandwidth = "{n}MB/s"' for a, b, n in edges]
    return "\n\n".join(tables)


def networkx_import_seconds() -> float:
    program = (
        "import time; t = time.process_time(); import networkx; print(time.process_time() - t)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3))


def load(path: Path) -> tuple[ResourceGraph, float, int]:
    """The graph, and the seconds and peak bytes that it takes to be ready to schedule on it."""
    started = time.process_time()
    graph = Dispatcher(read_machine(path)).graph
    seconds = time.process_time() - started
    tracemalloc.start()
    Dispatcher(read_machine(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return graph, seconds, peak


def submit(dispatcher: Dispatcher, demand: Demand, elements: int = 1) -> None:
    dispatcher.offer(Waiting(next(ids), demand, 0), elements)


def start(dispatcher: Dispatcher, now: float) -> list[Running]:
    return [run for run in dispatcher.schedule(now) if isinstance(run, Running)]


def whole_nodes(nodes: int, rate: int = 0) -> Shape:
    return Shape(nodes, nodes, exclusive=True, io=(("", rate * nodes),) if rate else ())


def one_core_job(graph: ResourceGraph) -> Step:
    """Offer, start and release a job on a half-full machine."""
    dispatcher, demand = Dispatcher(graph), Demand(Shape())
    submit(dispatcher, Demand(whole_nodes(1), 3600), len(graph.nodes) // 2)
    start(dispatcher, 0)

    def step() -> None:
        submit(dispatcher, demand)
        dispatcher.release(start(dispatcher, 0)[0], 0)

    return step


def pass_over_queue(graph: ResourceGraph) -> Step:
    """Reserve for a blocked head, turn down the other shapes, and backfill one short job."""
    dispatcher, nodes = Dispatcher(graph), len(graph.nodes)
    for node in range(nodes - 2):
        submit(dispatcher, Demand(whole_nodes(1), 1000 + node))
    start(dispatcher, 0)
    shapes = [whole_nodes(8), whole_nodes(2), Shape(), Shape(4, cores_per_task=8), Shape(256)]
    demands = [Demand(shape, 86_400) for shape in shapes]
    for job in range(WAITING_JOBS):
        submit(dispatcher, demands[job % len(demands)])
    short = Demand(Shape(), 10)

    def step() -> None:
        submit(dispatcher, short)
        [run] = start(dispatcher, 0)
        dispatcher.release(run, 0)

    return step


def decision(graph: ResourceGraph, rates: tuple[int, int], io_aware: bool) -> Step:
    """End the next job on a busy machine and run a pass. Both modes charge the edges."""
    random, dispatcher = Random(0), Dispatcher(graph, io_aware=io_aware)
    shapes = [whole_nodes(nodes, rate * MB) for nodes in (1, 4, 16) for rate in rates]
    demands = [Demand(shape, limit) for shape in shapes for limit in (600, 3600)]
    for _ in range(WAITING_JOBS // 4):
        submit(dispatcher, random.choice(demands))
    ends: list[tuple[float, int, Running]] = []

    def run_pass(now: float) -> None:
        for run in start(dispatcher, now):
            heappush(ends, (now + random.uniform(0.1, 1) * (run.ends_at - now), run.job.id, run))

    def step() -> None:
        now, _, run = heappop(ends)
        dispatcher.release(run, now)
        run_pass(now)

    run_pass(0)
    return step


def measure(*steps: Step) -> list[list[float]]:
    """Microseconds for each call of each step."""
    gc.collect()
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(ROUNDS):
        for step, samples in zip(steps, times, strict=True):
            for _ in range(SAMPLES // ROUNDS):
                started = time.thread_time_ns()
                step()
                samples.append((time.thread_time_ns() - started) / 1000)
    return times


def report(what: str, figures: str, value: float, target: float, unit: str = "x") -> None:
    verdict = "met" if value <= target else "MISSED"
    print(f"{what:<34}{figures:<44}{value:>6.2f}{unit}  (at most {target:g}{unit}: {verdict})")


def main() -> None:
    graphs = []
    with tempfile.TemporaryDirectory() as directory:
        for nodes in SMALL, LARGE:
            path = Path(directory, "machine.toml")
            path.write_text(machine_file(nodes))
            graph, seconds, peak = load(path)
            graphs.append(graph)
    baseline = networkx_import_seconds()
    figures = f"{seconds:.2f} s; importing networkx {baseline:.2f} s"
    report(f"load {LARGE:,} nodes", figures, seconds / baseline, 4)
    report("peak memory while loading", "", peak / MB, 100, " MB")
    cases = {"one-core job": one_core_job, f"pass over {WAITING_JOBS:,} jobs": pass_over_queue}
    for what, case in cases.items():
        small, large = map(median, measure(*map(case, graphs)))
        figures = f"{large:.0f} us; on {SMALL} nodes {small:.0f} us"
        report(what, figures, large / small, 2)
    for bandwidth, rates in RATES.items():
        times = measure(*(decision(graph, rates, io_aware) for io_aware in (True, False)))
        for what, percentile in ("median", 50), ("p99", 99):
            aware, ignorant = (quantiles(samples, n=100)[percentile - 1] for samples in times)
            figures = f"I/O-aware {aware:.0f} us; ignorant {ignorant:.0f} us"
            report(f"decision, {bandwidth} I/O, {what}", figures, aware / ignorant, 1.5)


if __name__ == "__main__":
    main()
