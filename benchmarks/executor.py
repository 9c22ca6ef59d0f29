"""Python calls, beside Parsl, Dask and the standard library's pool.

Run it as `python benchmarks/executor.py [--calls N] [--rounds N]` on a quiet machine, after
`pip install parsl distributed`. Each pool is warm and has a worker for each core. A rate covers the
first `submit` to the last result, of a function of `__main__`. Dask gets its faster `map`.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

from nestor.api import Executor, connect, start

CPUS = len(os.sched_getaffinity(0))
LARGE_BYTES = 100_000_000

Run = Callable[[int], list[int]]


def identity(value: int) -> int:
    return value


def one_by_one(submit: Callable[[int], Any]) -> Run:
    return lambda calls: [future.result() for future in [submit(n) for n in range(calls)]]


@contextlib.contextmanager
def nestor_pool() -> Iterator[Run]:
    with start() as client, Executor(client) as pool:
        yield one_by_one(lambda n: pool.submit(identity, n))


@contextlib.contextmanager
def process_pool() -> Iterator[Run]:
    with ProcessPoolExecutor(CPUS) as pool:
        yield one_by_one(lambda n: pool.submit(identity, n))


@contextlib.contextmanager
def parsl_pool() -> Iterator[Run]:
    import parsl
    from parsl.executors import HighThroughputExecutor

    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=CPUS)
    with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
        yield one_by_one(parsl.python_app(identity))


@contextlib.contextmanager
def dask_pool() -> Iterator[Run]:
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with Client(n_workers=CPUS, threads_per_worker=1, **options) as client:
        yield lambda calls: client.gather(client.map(identity, range(calls), pure=False))


POOLS = {
    "ProcessPoolExecutor": process_pool,
    "Nestor": nestor_pool,
    "Parsl": parsl_pool,
    "Dask": dask_pool,
}


def measure_rate(name: str, calls: int, line: Connection) -> None:
    with POOLS[name]() as run:
        run(4 * CPUS)
        began = time.perf_counter()
        results = run(calls)
        line.send(calls / (time.perf_counter() - began))
        assert results == list(range(calls))


def rate(name: str, calls: int) -> float:
    """In a process of its own, so that no pool pays for the garbage or the threads of another."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=measure_rate, args=(name, calls, theirs))
    process.start()
    process.join()
    assert process.exitcode == 0
    return float(ours.recv())


def compare_rates(calls: int, rounds: int) -> None:
    rates = [{name: rate(name, calls) for name in POOLS} for _ in range(rounds)]
    for name in POOLS:
        print(f"{name:20}{median(each[name] for each in rates):9,.0f} calls/s")
    for peers, target in (("Parsl", "Dask"), 8), (("ProcessPoolExecutor",), 1):
        ratio = median(each["Nestor"] / max(map(each.__getitem__, peers)) for each in rates)
        print(f"Nestor / the fastest of {', '.join(peers)}: {ratio:.1f}  target >= {target}")


def time_status(uri: str, line: Connection) -> None:
    """Asks 100 times a second, and reports the times whenever it is told to."""
    with connect(uri) as client:
        while line.recv():
            seconds = []
            while not line.poll(0.01):
                began = time.perf_counter()
                client.status()
                seconds.append(time.perf_counter() - began)
            line.send(seconds)


def compare_status() -> None:
    large = os.urandom(LARGE_BYTES)
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    with start() as client, Executor(client, 1, idle_timeout=60) as pool:
        asker = spawning.Process(target=time_status, args=(client.uri, theirs))
        asker.start()
        ours.send(True)
        pool.submit(time.sleep, 3).result()
        ours.send(True)
        idle, began = ours.recv(), time.perf_counter()
        for _ in range(5):
            assert pool.submit(len, large).result() == LARGE_BYTES
        seconds = (time.perf_counter() - began) / 5
        ours.send(False)
        busy = ours.recv()
        asker.join()
    print(f"a call with an argument of 100 MB: {seconds:.2f} s")
    for name, summary in ("median", median), ("longest", max):
        during, before = 1000 * summary(busy), 1000 * summary(idle)
        print(f"{name} status meanwhile: {during:.1f} ms; when idle: {before:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with tempfile.TemporaryDirectory(dir=".") as scratch, contextlib.chdir(scratch):
        compare_rates(options.calls, options.rounds)
        compare_status()
