"""Nestor on one machine, beside its baselines: rates, start-up times, memory and idle cost.

Run it as `python benchmarks/one_machine.py [--rounds N] [SECTION...]` on a quiet machine, from a
directory on a real disk. Durability and output capture are on. Each round measures the baseline
and Nestor back to back, and a figure is the median of the rounds' ratios. The comparison with
HyperQueue needs `pip install hyperqueue`.
"""

import argparse
import contextlib
import importlib.util
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from nestor.api import Client, start

TRUE = "/bin/true"
JOBS = 5000
BACKLOG = 100_000
CPUS = len(os.sched_getaffinity(0))
NESTOR = str(Path(sys.executable).with_name("nestor"))
IDLE_SECONDS = 10

Measure = Callable[[], float]


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command_ms(*argv: str) -> Measure:
    return lambda: 1000 * timed(lambda: subprocess.run(argv, check=True, capture_output=True))


def compare(name: str, target: str, ours: Measure, baseline: Measure, unit: str, n: int) -> None:
    pairs = [(baseline(), ours()) for _ in range(n)]
    ratio = median(mine / theirs for theirs, mine in pairs)
    theirs, mine = (median(side) for side in zip(*pairs, strict=True))
    print(
        f"{name:46}{ratio:6.2f}  target {target:8}{mine:9,.1f} / {theirs:,.1f} {unit}", flush=True
    )


def xargs_rate() -> float:
    argv = ["xargs", "-n1", f"-P{CPUS}", TRUE]
    return JOBS / timed(lambda: subprocess.run(argv, input=b"x\n" * JOBS, check=True))


def hyperqueue_rate() -> float:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with LocalCluster(worker_config=WorkerConfig(cores=CPUS)) as cluster:
        client = cluster.client()

        def run(tasks: int) -> None:
            job = Job()
            for _ in range(tasks):
                job.program([TRUE], stdout=None, stderr=None)
            with contextlib.redirect_stderr(io.StringIO()):
                assert client.wait_for_jobs([client.submit(job)])

        run(2 * CPUS)
        return JOBS / timed(lambda: run(JOBS))


@contextlib.contextmanager
def warm_instance() -> Iterator[Client]:
    with start() as client:
        client.submit([TRUE], array=2 * CPUS).wait()
        yield client
        client.cancel(all=True)


def array_rate() -> float:
    with warm_instance() as client:
        seconds = timed(lambda: client.submit([TRUE], array=JOBS).wait())
        assert client.counts()["elements"]["completed"] == JOBS + 2 * CPUS
    return JOBS / seconds


def separate_rate() -> float:
    with warm_instance() as client:
        began = time.perf_counter()
        statuses = client.wait(*client.submit_many([[TRUE]] * JOBS))
        seconds = time.perf_counter() - began
        assert {status.state for status in statuses} == {"completed"}
    return JOBS / seconds


def rate_ahead_of(backlog: int) -> float:
    """From the first submit to the last end, of jobs that go ahead of others that are ready.

    A first job holds the cores until all are queued. Reading the results is left out, since only
    a backlog keeps the cores busy meanwhile.
    """
    with warm_instance() as client:
        blocker = client.submit(["sleep", "1000"], cores_per_task=CPUS, priority=2)
        client.submit_many([[TRUE]] * backlog)
        jobs = client.submit_many([[TRUE]] * JOBS, priority=1)
        blocker.cancel()
        statuses = client.wait(*jobs)
        assert {status.state for status in statuses} == {"completed"}
    return JOBS / (max(status.ended_at or 0 for status in statuses) - statuses[0].submitted_at)


def rates(rounds: int) -> None:
    compare("array / xargs", ">= 0.8", array_rate, xargs_rate, "jobs/s", rounds)
    compare("submit_many / xargs", ">= 0.6", separate_rate, xargs_rate, "jobs/s", rounds)


def peers(rounds: int) -> None:
    if importlib.util.find_spec("hyperqueue"):
        compare("array / HyperQueue", ">= 2", array_rate, hyperqueue_rate, "jobs/s", rounds)
    else:
        print("array / HyperQueue: not installed")


def backlog(rounds: int) -> None:
    name = f"submit_many, {BACKLOG:,} waiting / none"
    with_backlog, without = partial(rate_ahead_of, BACKLOG), partial(rate_ahead_of, 0)
    compare(name, ">= 0.9", with_backlog, without, "jobs/s", rounds)


def commands(rounds: int) -> None:
    light = command_ms(sys.executable, "-c", "import zmq, msgpack")
    imports = "import asyncio, uvloop, zmq, msgpack, networkx; from pydantic import BaseModel"
    with warm_instance() as client:
        for words in (("submit", "true"), ("status", "--json")):
            ours = command_ms(NESTOR, "--uri", client.uri, *words)
            compare(f"nestor {' '.join(words)} / imports", "<= 1.6", ours, light, "ms", 5 * rounds)
    ours, heavy = (
        command_ms(NESTOR, "start", "--", "true"),
        command_ms(sys.executable, "-c", imports),
    )
    compare("nestor start -- true / imports", "<= 1.75", ours, heavy, "ms", 2 * rounds)


def large_array(rounds: int) -> None:
    growth = {}

    def submit_ms(size: int) -> float:
        with warm_instance() as client:
            leader = psutil.Process(client.info()["pid"])
            before = leader.memory_info().rss
            words = ("submit", "--array", f"1-{size}", "sleep", "1000")
            milliseconds = command_ms(NESTOR, "--uri", client.uri, *words)()
            growth[size] = leader.memory_info().rss - before
        return milliseconds

    name = "submitting 1,000,000 elements / 10"
    compare(name, "<= 1.2", lambda: submit_ms(10**6), lambda: submit_ms(10), "ms", 2 * rounds)
    extra = (growth[10**6] - growth[10]) / 10**6
    print(f"{'  the leader memory that it takes beyond that':46}{extra:6.2f}  target <= 5 MB")


def idle(_: int) -> None:
    with warm_instance() as client:
        supervisor = psutil.Process(client.info()["supervisor_pid"])
        threads = [
            Path(f"/proc/{process.pid}/task/{thread.id}/schedstat")
            for process in (supervisor, *supervisor.children(recursive=True))
            for thread in process.threads()
        ]

        def cpu_seconds() -> float:
            return sum(int(thread.read_text().split()[0]) for thread in threads) / 10**9

        before = cpu_seconds()
        time.sleep(IDLE_SECONDS)
        share = 100 * (cpu_seconds() - before) / IDLE_SECONDS
    print(f"{'an idle instance':46}{share:6.2f}  target < 0.5% of a core")


SECTIONS = {each.__name__: each for each in (rates, peers, backlog, commands, large_array, idle)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("sections", nargs="*", metavar="|".join(SECTIONS))
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch, contextlib.chdir(scratch):
        for section in options.sections or SECTIONS:
            SECTIONS[section](options.rounds)
