"""Python functions on the cluster: a bootstrap interval for the half-life of a decay.

Each call refits a resampled data set in a warm worker. The results are cached, so a run that was
cut off, or one that asks for more resamples, computes only what is missing.

    python examples/bootstrap.py [RESAMPLES]       # default: 500
"""

import math
import random
import statistics
import sys

from nestor.api import Executor, start

HALF_LIFE = 5.0
noise = random.Random(1)
COUNTS = [(t, 1000 * 0.5 ** (t / HALF_LIFE) * noise.lognormvariate(0, 0.1)) for t in range(30)]


def half_life(counts: list[tuple[int, float]]) -> float:
    line = statistics.linear_regression([t for t, _ in counts], [math.log(n) for _, n in counts])
    return -math.log(2) / line.slope


def refit(seed: int) -> float:
    return half_life(random.Random(seed).choices(COUNTS, k=len(COUNTS)))


resamples = int(sys.argv[1]) if sys.argv[1:] else 500
with start() as client, Executor(client, cache="bootstrap") as pool:
    fits = [pool.submit(refit, seed) for seed in range(resamples)]
    # Futures in the arguments stand for their results.
    low, *_, high = pool.submit(statistics.quantiles, fits, n=40).result()
print(f"half-life {half_life(COUNTS):.3f}, 95% between {low:.3f} and {high:.3f}")
