"""An adaptive search for the lowest energy of five Lennard-Jones atoms, which is -9.103852.

Workers run for the whole search, and talk to the driver through the key-value store alone. Each
reads the `plan`, searches near its atoms, and reports under `found`. The driver watches the
reports, and steers: it moves the plan to the best atoms so far, and shortens the step when that
no longer pays. Nobody waits for a slow worker.
"""

import itertools
import math
import os
import random
import sys

from nestor.api import connect, start

ATOMS = 5
WORKERS = 3
MOVES_A_REPORT = 500
FIRST_STEP, LAST_STEP = 0.2, 0.0001

Atoms = list[list[float]]


def energy(atoms: Atoms) -> float:
    distances = itertools.starmap(math.dist, itertools.combinations(atoms, 2))
    return sum(4 * (r**-12 - r**-6) for r in distances)


def descend(atoms: Atoms, step: float) -> Atoms:
    """Move one atom at a time at random, and keep the moves that lower the energy."""
    lowest = energy(atoms)
    for _ in range(MOVES_A_REPORT):
        moved, which = list(atoms), random.randrange(len(atoms))
        moved[which] = [random.gauss(x, step) for x in atoms[which]]
        if (trial := energy(moved)) < lowest:
            atoms, lowest = moved, trial
    return atoms


def work() -> None:
    with connect() as client:
        while plan := client.kvs.get("plan"):
            report = plan | {"atoms": descend(plan["atoms"], plan["step"])}
            client.kvs.put(f"found.{os.environ['NESTOR_ARRAY_INDEX']}", report)


def steer() -> None:
    with start() as client:
        best = [[random.uniform(0, 1.5) for _ in range(3)] for _ in range(ATOMS)]
        step = FIRST_STEP
        client.kvs.put("plan", {"atoms": best, "step": step})
        client.submit([sys.executable, __file__, "work"], array=WORKERS, name="search")

        for change in client.kvs.watch("found", timeout="1m"):
            report = change.value
            gain = energy(best) - energy(report["atoms"])
            has_stalled = report["step"] == step and abs(gain) < step**2
            if gain > 0:
                best = report["atoms"]
            if has_stalled:
                print(f"step {step:.5f}: energy {energy(best):.6f}")
                step /= 2
            if step < LAST_STEP:
                break
            if gain > 0 or has_stalled:
                client.kvs.put("plan", {"atoms": best, "step": step})

        # The store outlasts the instance: `nestor kvs get best` shows the result.
        client.kvs.put_many({"plan": None, "best": {"atoms": best, "energy": energy(best)}})
    print(f"lowest energy: {energy(best):.5f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["work"]:
        work()
    else:
        steer()
