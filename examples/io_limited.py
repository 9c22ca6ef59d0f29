"""An ensemble that could swamp its file system, kept within a limit of bandwidth.

Six simulations of diffusion each stream snapshots to disk, at a rate that depends on their size.
Each declares that rate. There are cores for all six, but Nestor runs only as many at once as the
limit has room for. Nestor does not slow a job down: the limit holds if the declarations are true.

    python examples/io_limited.py [LIMIT]       # default: 1MB/s
"""

import random
import sys
import time
from array import array
from pathlib import Path

from nestor.api import start

PARTICLES = [2_500, 2_500, 2_000, 1_500, 1_000, 500]
SNAPSHOTS = 12
SECONDS_A_SNAPSHOT = 0.04
BYTES_A_PARTICLE = 8


def simulate(particles: int, path: Path) -> None:
    """Prints when it began and ended writing, and the mean square distance walked."""
    positions = array("d", [0.0] * particles)
    began = time.time()
    with path.open("wb", buffering=0) as trajectory:
        for _ in range(SNAPSHOTS):
            positions = array("d", [random.gauss(x, 1) for x in positions])
            trajectory.write(positions)
            time.sleep(SECONDS_A_SNAPSHOT)  # a real model computes for this long
    print(began, time.time(), sum(x * x for x in positions) / particles)


def run_ensemble(limit: str = "1MB/s") -> None:
    folder = Path("trajectories")
    folder.mkdir(exist_ok=True)
    rates = [round(count * BYTES_A_PARTICLE / SECONDS_A_SNAPSHOT) for count in PARTICLES]
    with start(cores=len(PARTICLES), io=limit) as client:
        jobs = client.submit_many(
            {
                "command": [sys.executable, __file__, "simulate", count, folder / f"{n}.f64"],
                "io": rate,
            }
            for n, (count, rate) in enumerate(zip(PARTICLES, rates, strict=True))
        )
        client.wait(*jobs)
        results = [[float(word) for word in job.stdout().split()] for job in jobs]

    first = min(began for began, _, _ in results)
    print("job  bytes/s  from_s   to_s  mean_square")
    for job, rate, (began, ended, spread) in zip(jobs, rates, results, strict=True):
        print(f"{job.id:>3} {rate:8} {began - first:7.3f} {ended - first:6.3f} {spread:12.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["simulate"]:
        simulate(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        run_ensemble(*sys.argv[1:])
