"""What elasticity gains: two children with a 9:1 skew of `sleep` jobs on 8 emulated nodes.

Run it as `python benchmarks/elastic.py [--quick]`. It takes three minutes, nearly all asleep.
"""

import argparse
import sys
import time
from typing import Any

from instances import instance

NODES = 8
SKEW = (9, 1)
JOB_SECONDS = 1


def makespan(ideal_seconds: int, **size: Any) -> float:
    """From the submission of the two children until both have ended."""
    jobs = ideal_seconds * NODES // JOB_SECONDS
    submit = [sys.executable, "-m", "nestor", "submit"]
    with instance(emulate=True, nodes=NODES, cores=1) as root:
        began = time.perf_counter()
        children = [
            root.batch(
                [*submit, f"--array=1-{jobs * share // sum(SKEW)}", "sleep", JOB_SECONDS], **size
            )
            for share in SKEW
        ]
        statuses = root.wait(*children)
        assert all(status.state == "completed" for status in statuses), statuses
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="an ideal of 10 s instead of 60 s")
    ideal_seconds = 10 if parser.parse_args().quick else 60
    print(f"{NODES} emulated nodes of one core; the ideal is {ideal_seconds} s\n")
    for name, size, goal in [
        (f"--elastic 1:{NODES}", {"nodes": 1, "elastic": (1, NODES)}, "at most 1.2, at 60 s"),
        (f"-N {NODES // 2} each", {"nodes": NODES // 2}, "1.8 at best"),
    ]:
        seconds = makespan(ideal_seconds, **size)
        print(f"{name:<16}{seconds:>7.1f} s{seconds / ideal_seconds:>7.2f} x   {goal}", flush=True)


if __name__ == "__main__":
    main()
