"""Calls, on real workers. What is sent is defined inside each test, and so travels by value."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import operator
import os
import random
import subprocess
import sys
import threading
import tracemalloc

import dask
import numpy
import pytest

from nestor.api import AsyncClient, Executor, NestorError, RefusedError
from nestor.protocol import limits


def test_it_is_an_executor(pool):
    assert isinstance(pool, concurrent.futures.Executor)
    assert list(pool.map(pow, range(3000), [2] * 3000)) == [n * n for n in range(3000)]
    futures = [pool.submit(int, "ff", base=16), pool.submit(lambda fn: fn, fn=7)]
    assert {each.result() for each in concurrent.futures.as_completed(futures)} == {255, 7}
    assert pool.submit(os.getpid).result() != os.getpid()


def test_ctrl_c_at_any_step_of_submit_leaves_it_working(client):
    def interrupt(*_):
        if next(calls) == last:
            raise KeyboardInterrupt

    with Executor(client, max_workers=1) as pool:
        for last in itertools.count():  # noqa: B007
            assert pool.submit(abs, -1).result(timeout=60) == 1
            calls = itertools.count()
            with contextlib.suppress(KeyboardInterrupt):
                sys.settrace(interrupt)  # which an exception removes
                pool.submit(abs, -1)
                sys.settrace(None)
                break
    assert last > 10


def test_a_call_sees_its_function_and_arguments_as_they_were_when_submitted(pool):
    factor, shared, argument, futures = 0, [], [], []
    for n in range(600):
        factor = n // 2
        shared[:] = argument[:] = [n]
        futures.append(pool.submit(lambda x: x * factor, 3))  # noqa: B023
        futures.append(pool.submit(lambda given: shared + given, argument))
    expected = [each for n in range(600) for each in (3 * (n // 2), [n, n])]
    assert [future.result() for future in futures] == expected


def test_no_call_sees_what_another_did_to_its_function(pool):
    class Walker:
        steps, stride = 0, 1

        def step(self, _):
            self.steps += self.stride
            return self.steps

    walker, ready = Walker(), concurrent.futures.Future()
    assert set(pool.map(walker.step, range(50))) == {1}
    futures = []
    for Walker.stride in [1, 2] * 25:
        futures.append(pool.submit(lambda _: Walker.stride, ready))
    ready.set_result(None)
    assert [future.result() for future in futures] == [1, 2] * 25


def test_map_pickles_its_function_once(pool):
    class Counted:
        def __reduce__(self):
            pickles.append(self)
            return int, ()

    zero, pickles = Counted(), []
    assert list(pool.map(lambda n: n + zero, range(9))) == list(range(9))
    assert len(pickles) == 1


def test_imported_random_functions_draw_from_the_workers_generator(pool):
    draws = [random.random, numpy.random.normal]
    futures = [pool.submit(draw) for draw in draws * 5]
    futures += [pool.submit(operator.call, draw) for draw in draws * 5]
    assert len({future.result() for future in futures}) == 20


def test_functions_classes_and_the_initializer_of_a_script(client, script, tmp_path):
    (tmp_path / "beside.py").write_text("def double(x): return 2 * x")
    (tmp_path / "cache.py").write_text("NAME = 'the user\\'s'")
    result = script("""
    import dataclasses, functools
    import beside
    from nestor.api import Executor

    model, table, scale = None, {}, 1

    @dataclasses.dataclass(slots=True)
    class Point:
        x: int

    class Rejected(Exception):
        def __init__(self, point, why):
            super().__init__(f"{point.x} is {why}")
            self.point = point

    def load(name):
        global model
        model, table["key"] = name * scale, "filled"

    def scaled(point):
        if point.x < 0:
            raise Rejected(point, "negative")
        return Point(point.x * scale)

    @functools.cache
    def times_scale(x):
        return x and scale + times_scale(x - 1)

    with Executor(max_workers=1, initializer=load, initargs=("big",)) as pool:
        print(pool.submit(lambda: (model, table)).result())
        for scale in (2, 3, 2):
            print(pool.submit(scaled, Point(5)).result() == Point(5 * scale), end=" ")
            print(pool.submit(lambda: times_scale(5)).result())
        try:
            pool.submit(scaled, Point(-1)).result()
        except Rejected as error:
            print(error, error.point == Point(-1))
        print(pool.submit(beside.double, 4).result())
        print(pool.submit(lambda: __import__("cache").NAME).result())
    """)
    assert result.stdout.splitlines() == [
        "('big', {'key': 'filled'})",
        *("True 10", "True 15", "True 10"),
        "-1 is negative True",
        "8",
        "the user's",
    ]


def test_an_exception_brings_the_remote_traceback(pool):
    def inner():
        return 1 / 0

    error = pool.submit(lambda: inner()).exception()
    assert type(error) is ZeroDivisionError
    assert "in inner\n    return 1 / 0" in str(error.__cause__)
    assert pool.submit(sys.exit, 3).exception().code == 3
    assert pool.submit(open, "/no/such").exception().filename == "/no/such"
    failed = pool.submit(subprocess.run, ["false"], check=True).exception()
    assert (failed.returncode, failed.cmd) == (1, ["false"])


def test_what_cannot_travel_fails_only_its_own_call(pool):
    class Unloadable:
        def __reduce__(self):
            return operator.truediv, (1, 0)

    def raise_lock():
        raise ValueError("with a lock", threading.Lock())

    lock = threading.Lock()
    failures = [
        (pool.submit(lambda: lock), TypeError, "could not pickle the function"),
        (pool.submit(print, lock), TypeError, "could not pickle the arguments"),
        (pool.submit(lambda: threading.Lock()), TypeError, "could not pickle the result"),
        (pool.submit(print, Unloadable()), ZeroDivisionError, "worker could not unpickle"),
        (pool.submit(Unloadable), ZeroDivisionError, "client could not unpickle"),
    ]
    for future, kind, note in failures:
        assert type(future.exception()) is kind
        assert note in future.exception().__notes__[0]
    with pytest.raises(NestorError, match=r"^ValueError: \('with a lock'"):
        pool.submit(raise_lock).result()
    with pytest.raises(TypeError, match="not callable"):
        pool.submit(5).result()
    assert pool.submit(abs, -1).result() == 1


def test_an_argument_or_result_over_the_limit_fails_its_call(pool):
    too_many = limits.CALL_BYTES + 1  # zero pages, which take no memory until they are copied
    with pytest.raises(RefusedError, match="the arguments would be over the limit of 1,073,"):
        pool.submit(len, bytes(too_many)).result()
    with pytest.raises(RefusedError, match="the result would be over the limit"):
        pool.submit(numpy.zeros, too_many, "u1").result()
    array = numpy.arange(2_000_000).reshape(1000, -1).T
    assert (pool.submit(lambda a: operator.iadd(a, 1), array).result() == array + 1).all()


def test_futures_stand_for_their_results_at_any_depth(pool):
    outside = concurrent.futures.Future()
    two, three = pool.submit(abs, -2), pool.submit(abs, -3)
    total = pool.submit(
        lambda d, more: sum(d["parts"]) + more, {"parts": [two, three, two]}, outside
    )
    assert pool.submit(pow, two, exp=three).result() == 8
    assert not total.done()
    outside.set_result(100)
    assert total.result() == 107


def test_calls_that_wait_for_one_future_share_a_copy_of_its_result(pool):
    data, size = concurrent.futures.Future(), 2**21
    tracemalloc.start()
    try:
        futures = [pool.submit(len, data) for _ in range(40)]
        data.set_result(bytes(size))
        assert [future.result() for future in futures] == [size] * 40
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20 * size


def test_a_failure_or_a_cancel_runs_down_a_long_chain(pool):
    def chain_from(future):
        for _ in range(3000):
            future = pool.submit(abs, future)
        return future

    failing, cancelled = concurrent.futures.Future(), concurrent.futures.Future()
    ends = chain_from(failing), chain_from(cancelled)
    failing.set_exception(KeyError("the root"))
    cancelled.cancel()
    concurrent.futures.wait(ends)
    assert ends[0].exception().args == ("the root",)
    assert ends[1].cancelled()


def test_a_call_can_be_cancelled_until_it_is_sent(client, gate, wait_until, tmp_path):
    with Executor(client, max_workers=1) as pool:
        running = pool.submit(subprocess.call, gate.command)
        queued, kept, last = (pool.submit((tmp_path / name).touch) for name in "abc")
        wait_until(running.running)
        assert not running.cancel()
        assert queued.cancel() and queued.cancel() and queued.cancelled()
        assert concurrent.futures.wait([queued], timeout=0).done == {queued}
        gate.open()
    assert (running.result(), kept.result(), last.cancel()) == (0, None, False)
    assert [(tmp_path / name).exists() for name in "abc"] == [False, True, True]


def test_shutdown_can_cancel_what_waits(client, gate, wait_until):
    pool = Executor(client, max_workers=1)
    running, *waiting = (pool.submit(subprocess.call, gate.command) for _ in range(4))
    wait_until(running.running)
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in waiting)
    gate.open()
    pool.shutdown()
    assert running.result(0) == 0
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_a_slow_call_in_a_batch_holds_up_no_other(pool, gate):
    def step(command):
        return command and subprocess.call(command)

    assert not any(pool.map(step, [None] * 200))
    futures = [pool.submit(step, gate.command if n == 100 else None) for n in range(1000)]
    slow = futures.pop(100)
    assert not concurrent.futures.wait(futures, timeout=60).not_done
    assert slow.running()
    gate.open()
    assert slow.result() == 0


def test_submit_waits_while_too_many_bytes_are_queued(client, gate, wait_until, monkeypatch):
    monkeypatch.setattr(limits, "CALL_BYTES", 2**20)
    with Executor(client, max_workers=1) as pool:
        wait_until(pool.submit(subprocess.call, gate.command).running)
        futures = []
        feeder = threading.Thread(
            target=lambda: [futures.append(pool.submit(len, bytes(2**19))) for _ in range(10)]
        )
        feeder.start()
        wait_until(lambda: sys._current_frames()[feeder.ident].f_code.co_name == "wait")
        assert len(futures) == 2
        gate.open()
        feeder.join()
    assert [future.result() for future in futures] == [2**19] * 10


async def test_it_serves_an_event_loop(client):
    async with await AsyncClient.connect() as async_client:
        with Executor(async_client, max_workers=2) as pool:
            loop = asyncio.get_running_loop()
            calls = [loop.run_in_executor(pool, pow, n, 2) for n in range(50)]
            assert await asyncio.gather(*calls) == [n * n for n in range(50)]


def test_it_is_a_scheduler_for_dask(pool):
    parts = [dask.delayed(lambda n: (n * n, os.getpid()))(n) for n in range(30)]
    (results,) = dask.compute(dask.delayed(list)(parts), scheduler=pool)
    assert [square for square, _ in results] == [n * n for n in range(30)]
    assert os.getpid() not in {pid for _, pid in results}
    with pytest.raises(ZeroDivisionError):
        dask.delayed(operator.truediv)(1, 0).compute(scheduler=pool)
