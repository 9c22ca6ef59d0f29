"""The table of docs/workflows.md: real workflows, simulated in each order of their jobs.

Run it as `python benchmarks/workflows.py [CORES…]`. The workflows belong to others and are not in
the repository: NESTOR_TEST_DATA names the folder that holds workflows/.
"""

import os
import sys
from pathlib import Path

from nestor.protocol.critical_path import paths
from nestor.simulator import Trace, read_trace, simulate
from nestor.simulator.workflows import steps

DATA = Path(os.environ.get("NESTOR_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
CORES = (4, 8, 16)
ORDERS = ("file", "depth", "critical-path")


def lower_bound(trace: Trace, cores: int) -> float:
    """No schedule beats the longest chain, nor the work spread evenly over the cores."""
    work = sum(job.run_seconds * job.demand.shape.cores_per_task for job in trace.jobs)
    return max(max(paths(steps(trace, timed=True))).seconds, work / cores)


def row(path: Path, cores: int) -> list[str]:
    trace = read_trace(path, cores=cores)
    bound = lower_bound(trace, cores)
    makespans = [simulate(trace, workflow_order=order).metrics.makespan for order in ORDERS]
    return [
        *(path.name.partition("-")[0], str(len(trace.jobs)), str(cores), f"{bound:,.1f}"),
        *(f"{makespan:,.1f} ({makespan / bound:.2f})" for makespan in makespans),
    ]


def main() -> None:
    if not (files := sorted((DATA / "workflows").glob("*.json"))):
        sys.exit(f"there is no workflows/*.json under {DATA}; set NESTOR_TEST_DATA")
    header = ["Workflow", "Jobs", "Cores", "Lower bound", *(f"`{order}`" for order in ORDERS)]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for path in files:
        for cores in map(int, sys.argv[1:] or CORES):
            print("|", " | ".join(row(path, cores)), "|")


if __name__ == "__main__":
    main()
