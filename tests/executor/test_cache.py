"""Results that are kept for the next run of a program."""

import functools
import os
import random
import resource
import sys
import threading
import time
import types
from concurrent.futures import Future

import numpy
import pytest

from nestor.api import Executor, StorageError
from nestor.api.executor.cache import Cache
from nestor.api.executor.fingerprints import fingerprint

PROGRAM = """
import dataclasses, enum, functools, os, signal, sys, typing
from random import random
from nestor.api import Executor, start

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Result(typing.Generic[typing.TypeVar("T")]):
    value: int

@functools.cache
def note(n):
    with open("computed", "a") as file:
        print(n, file=file)

def square(n, tags, mode):
    note(n)
    return Result(n * n + int(random()))

with start(cores=2) as client, Executor(client, cache="squares") as pool:
    tags = {"a", "b", "c", "d"}
    futures = [pool.submit(square, n, tags, Mode.FAST) for n in range(int(sys.argv[1]))]
    total = pool.submit(lambda results: note("sum") or sum(r.value for r in results), futures)
    print(total.result(), futures[2].result() == Result(4), flush=True)
    if sys.argv[2:]:
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_later_run_in_a_new_instance_computes_only_what_is_missing(script, tmp_path):
    def run(program, *args, **options):
        (tmp_path / "computed").write_text("")
        output = script(program, *args, **options).stdout
        return output.split(), sorted((tmp_path / "computed").read_text().split())

    assert run(PROGRAM, 3, "die", status=-9) == (["5", "True"], ["0", "1", "2", "sum"])
    assert run("# the lines have moved\n" + PROGRAM, 5) == (["30", "True"], ["3", "4", "sum"])
    edited = PROGRAM.replace("n * n", "n + n")
    assert run(edited, 3) == (["6", "True"], ["0", "1", "2", "sum"])


def test_equal_calls_keep_results_of_their_own_and_failures_are_not_kept(client, tmp_path):
    def run(count, **options):
        with Executor(client, 1, cache=tmp_path / "cache", **options) as pool:
            draws = [pool.submit(lambda: random.random()) for _ in range(count)]
            read = pool.submit((tmp_path / "late").read_text)
        return [future.result() for future in draws], read

    first, read = run(3)
    assert isinstance(read.exception(), FileNotFoundError)
    (tmp_path / "late").write_text("here")
    second, read = run(4)
    assert (second[:3], len(set(second)), read.result()) == (first, 4, "here")
    assert run(1, env={"SEED": "2"})[0] != first[:1]


def test_calls_that_differ_have_different_fingerprints():
    def closure(value):
        return lambda: value

    def holder(value):
        return type("Holder", (), {"value": value})

    cycle = [1]
    cycle.append(cycle)
    values = [
        *(1, 1.0, True, "1", b"1", [1], (1,), {1}, frozenset({1}), {1: None}, cycle),
        *(numpy.zeros(4), numpy.zeros(4, "i8"), numpy.zeros((2, 2)), numpy.ones(4)),
        *(closure(1), closure(2), lambda x=1: x, lambda x=2: x, lambda: 1, lambda: 2),
        *(holder(1), holder(2), holder(1)(), holder(2)(), min, max, threading, random),
    ]
    assert len(set(map(fingerprint, values))) == len(values)
    word = "shared" * 2
    assert fingerprint([word, word]) == fingerprint([word, "".join(["shared"] * 2)])
    assert fingerprint([holder(1)(), closure([1])]) == fingerprint([holder(1)(), closure([1])])


def test_a_future_counts_with_the_place_of_its_result():
    one, two = Future(), Future()
    assert fingerprint([one, two], 0, [one, two]) != fingerprint([two, one], 0, [one, two])
    assert fingerprint([one, two], 0, [one, two]) == fingerprint([two, one], 0, [two, one])


def test_graphs_have_fingerprints():
    class Node:
        __slots__ = ("neighbours", "weight")

    def ring(weight):
        one, two = Node(), Node()
        one.neighbours, two.neighbours, two.weight = {two}, {one}, weight
        return one

    def diamonds(leaf):
        return functools.reduce(lambda below, _: [below, below], range(40), leaf)

    for make in ring, diamonds:
        assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


MODULE = """
import functools

def logged(function):
    return functools.wraps(function)(lambda *args: function(*args))

def plain(x, by=1): return x * by
def keyword(x, *, by=1): return x * by
@logged
def decorated(x): return x * 1
@functools.cache
def memoized(x): return x * 1
class Model:
    def run(self, x): return x * 1
"""


def test_an_edit_to_an_imported_function_counts_however_it_is_passed(monkeypatch):
    def fingerprints(text):
        monkeypatch.setitem(sys.modules, "model", model := types.ModuleType("model"))
        exec(text, vars(model))
        plain = model.plain
        direct = [plain, model.keyword, model.decorated, model.memoized, model.Model().run]
        return set(map(fingerprint, [*direct, functools.partial(plain, 0), lambda: plain(0)]))

    assert fingerprints(MODULE) == fingerprints("\n" + MODULE)
    assert fingerprints(MODULE).isdisjoint(fingerprints(MODULE.replace("1", "2")))


def fill(folder, count):
    cache = Cache(folder)
    keys = [cache.next_key(b"call") for _ in range(count)]
    cache.put([(key, b"result %d" % n) for n, key in enumerate(keys)])
    cache.close()
    return keys


def read(folder, keys):
    cache = Cache(folder)
    cache.close()
    return [cache.get(key) for key in keys]


def test_a_damaged_file_gives_what_is_intact_and_nothing_wrong(tmp_path):
    keys = fill(tmp_path, 3)
    (path,) = tmp_path.iterdir()
    whole, results = path.read_bytes(), [b"result 0", b"result 1", b"result 2"]
    for size in range(len(whole) + 1):
        intact = [each if each in whole[:size] else None for each in results]
        for damaged in whole[:size], whole[:size].ljust(len(whole), b"\0"):
            path.write_bytes(damaged)
            assert read(tmp_path, keys) == intact


def test_the_first_format_is_read_and_a_newer_one_refused(client, tmp_path):
    """Its keys are part of the format: new ones would cost users their results.

    The calls are of built-ins, whose keys hold no bytecode and so suit every version of Python.
    """
    records = bytes.fromhex(
        "bf59a7a7ceb0edde0b6c8450f46da5d21300000000000000ba1640a58005950800000000000000430447"
        "8efc1a942eb94aca81dd5d95aab9179efb03526b50150000000000000008c3579d8004950a0000000000"
        "00004741dacba466b620cf2e"
    )
    (tmp_path / "1.results").write_bytes(b"nestor results 1\n" + records)
    with Executor(client, cache=tmp_path) as pool:
        assert pool.submit(os.urandom, 4).result() == b"G\x8e\xfc\x1a"
        assert pool.submit(time.time).result() == 1798214042.8457525
    assert client.status(all=True) == []
    (tmp_path / "2.results").write_bytes(b"nestor results 2\n")
    with pytest.raises(StorageError, match="newer Nestor"):
        Cache(tmp_path)


def test_a_full_disk_is_a_warning(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(UserWarning, match="File too large.*not cached"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (60, before[1]))
        try:
            keys = fill(tmp_path, 2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert read(tmp_path, keys) == [b"result 0", None]
