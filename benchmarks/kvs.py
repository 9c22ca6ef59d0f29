"""The key-value store beside a bare echo and a bare commit; and how dependencies scale.

Run it as `python benchmarks/kvs.py [--quick] [PART…]` on a quiet machine, from a directory on the
disk that is to be measured. The parts are `single`, `tree` and `dependencies`.
"""

import argparse
import asyncio
import multiprocessing
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from statistics import median

import zmq
from instances import instance

from nestor.api import AsyncClient, Client, connect

FAN_OUT = 4
NODE_COUNTS = (4, 16, 64)
WRITERS = 64
REPEATS = 5
PATTERN_ROUNDS = 10
READS_A_CONSUMER = 4

Row = tuple[str, str, str]


def rate(action: Callable[[], object], times: int) -> float:
    began = time.perf_counter()
    for _ in range(times):
        action()
    return times / (time.perf_counter() - began)


def serve_echo(address: str) -> None:
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.bind(address)
        while True:
            socket.send_multipart(socket.recv_multipart())


@contextmanager
def echo() -> Iterator[Callable[[], object]]:
    with tempfile.TemporaryDirectory() as folder, zmq.Context() as context:
        address = f"ipc://{folder}/echo"
        server = multiprocessing.get_context("spawn").Process(target=serve_echo, args=[address])
        server.start()
        try:
            with context.socket(zmq.DEALER) as socket:
                socket.connect(address)
                yield lambda: (socket.send(b"x" * 32), socket.recv())
        finally:
            server.kill()
            server.join()


@contextmanager
def synced_commit() -> Iterator[Callable[[], object]]:
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        closing(sqlite3.connect(f"{folder}/bare.db", isolation_level=None)) as database,
    ):
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB)")
        yield lambda: database.execute("REPLACE INTO entries VALUES ('key', ?)", [os.urandom(8)])


async def writers_rate(uri: str, writers: int, times: int) -> float:
    async def write(key: str) -> None:
        for number in range(times):
            await client.kvs.put(key, number)

    async with await AsyncClient.connect(uri) as client:
        began = time.perf_counter()
        await asyncio.gather(*(write(f"writer.{number}") for number in range(writers)))
        return writers * times / (time.perf_counter() - began)


def single(quick: bool) -> Iterator[Row]:
    """The measurements take turns, so that a change in the machine's load touches all alike."""
    times = 500 if quick else 4000
    with echo() as round_trip, synced_commit() as commit, instance(cores=1) as client:
        round_trip()
        client.kvs.put("key", 1)
        runs = [
            (
                rate(round_trip, times),
                rate(lambda: client.kvs.get("key"), times),
                rate(commit, times // 4),
                rate(lambda: client.kvs.put("key", 1), times // 4),
                asyncio.run(writers_rate(client.uri, 1, times // 4)),
                asyncio.run(writers_rate(client.uri, WRITERS, times // 32)),
            )
            for _ in range(REPEATS)
        ]
    echoes, gets, commits, puts, one, many = map(median, zip(*runs, strict=True))
    floor_seconds = 1 / echoes + 1 / commits
    yield "bare pyzmq echo", f"{echoes:,.0f}/s", ""
    yield "one client's gets", f"{gets:,.0f}/s", f"{gets / echoes:.2f} of the echo (goal 0.6)"
    yield "bare synced SQLite commit", f"{1e6 / commits:,.0f} µs", ""
    ratio = f"{1 / puts / floor_seconds:.2f} of echo plus commit (goal: at most 2)"
    yield "one writer's commit", f"{1e6 / puts:,.0f} µs", ratio
    yield "one writing coroutine", f"{one:,.0f}/s", ""
    yield f"{WRITERS} writing coroutines", f"{many:,.0f}/s", f"{many / one:.1f} of one (goal 5)"


def take_part() -> None:
    """One task of Flux's access pattern: each puts a value, all fence, each reads some."""
    rank, size = int(os.environ["NESTOR_RANK"]), int(os.environ["NESTOR_SIZE"])
    with connect() as client:
        kvs = client.kvs
        kvs.fence("start", size)
        before = kvs.stats()["requests"] if rank == 0 else 0
        began = time.perf_counter()
        for turn in range(PATTERN_ROUNDS):
            kvs.fence("exchange", size, {f"turn{turn}.{rank}": bytes(512)})
            for step in range(1, READS_A_CONSUMER + 1):
                assert len(kvs.get(f"turn{turn}.{(rank + step) % size}")) == 512
        kvs.fence("exchange", size)
        if rank == 0:
            rounds = PATTERN_ROUNDS + 1
            seconds, requests = time.perf_counter() - began, kvs.stats()["requests"] - before
            print(seconds / rounds, requests / rounds)


def tree(quick: bool) -> Iterator[Row]:
    for nodes in NODE_COUNTS[: 2 if quick else None]:
        with instance(emulate=True, nodes=nodes, cores=1, fan_out=FAN_OUT) as client:
            job = client.submit([sys.executable, __file__, "--take-part"], nodes=nodes)
            assert job.wait().state == "completed", job.stderr()
            seconds, requests = map(float, job.stdout().split())
        yield (
            f"put, fence, read: {nodes} nodes, fan-out {FAN_OUT}",
            f"{seconds * 1000:,.1f} ms",
            f"{requests:.1f} requests reach the leader, of {nodes * (2 + READS_A_CONSUMER)} made",
        )


def chain(client: Client, size: int) -> None:
    last = client.submit(["true"], hold=True)
    first = last
    for _ in range(size - 1):
        last = client.submit(["true"], dependency=f"afterok:{last}")
    client.release(first)
    assert last.wait().state == "completed"


def funnel(client: Client, size: int) -> None:
    jobs = client.submit_many([["true"]] * size, hold=True)
    last = client.submit(["true"], dependency=jobs)
    client.release(all=True)
    assert last.wait().state == "completed"


def dependencies(quick: bool) -> Iterator[Row]:
    shapes = [("a chain of {:,}", chain, 1000), ("{:,} jobs into one", funnel, 10_000)]
    for title, run, largest in shapes:
        for size in (largest // 10, largest // 4 if quick else largest):
            with instance() as client:
                client.submit(["true"]).wait()
                began = time.perf_counter()
                run(client, size)
                seconds = time.perf_counter() - began
            yield title.format(size), f"{seconds:.2f} s", f"{seconds / size * 1000:.2f} ms a job"


PARTS = {part.__name__: part for part in (single, tree, dependencies)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--quick", action="store_true", help="smaller sizes")
    parser.add_argument("--take-part", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.take_part:
        take_part()
        return
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    for name in options.parts or PARTS:
        for what, figure, remark in PARTS[name](options.quick):
            print(f"{what:42}{figure:>12}  {remark}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
