"""A module that is edited while an executor is open."""

import importlib
import itertools
import os
import sys
import time
from functools import partial

import cloudpickle
import pytest

from nestor.api import Executor, NestorError
from support.waiting import wait_until

MODEL = """
import functools

def f(x):
    return x + {}

def scaled(x, by={}):
    return x + by

@functools.cache
def memoized(x):
    return x + {}

class Model:
    def run(self, x):
        return x + {}

def helper_of(x):
    return f(x)

def choose():
    return f

def prepare():
    global OFFSET
    OFFSET = {}
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    lengths = itertools.count()  # Python takes a file of equal size and second for unchanged

    def edit(number):
        (tmp_path / "edited.py").write_text(MODEL.format(*[number] * 5) + "#" * 99 * next(lengths))

    yield edit
    sys.modules.pop("edited", None)


@pytest.fixture
def model(edit):
    edit(1)
    return importlib.import_module("edited")


def submit_each_way(pool, model):
    f = model.f
    return [
        pool.submit(f, 0),
        pool.submit(model.scaled, 0),
        pool.submit(model.memoized, 0),
        pool.submit(model.Model().run, 0),
        pool.submit(partial(f, 0)),
        pool.submit(lambda: f(0)),
        pool.submit(lambda functions: functions.pop()(0), {f}),
        pool.submit(lambda function: function(0), pool.submit(model.choose)),
    ]


def results(futures):
    return {future.result() for future in futures}


@pytest.mark.parametrize("is_cached", [True, False])
def test_calls_after_a_reload_run_the_new_code(client, tmp_path, edit, model, is_cached):
    cache = tmp_path / "cache" if is_cached else None
    with Executor(client, 1, cache=cache) as pool:
        assert results(submit_each_way(pool, model)) == {1}
        edit(2)
        importlib.reload(model)
        assert pool.submit(model.helper_of, 0).result() == 2
        assert results(submit_each_way(pool, model)) == {2}
    assert len(client.status(all=True)) == 2
    for number in (1, 2) if is_cached else ():
        edit(number)
        importlib.reload(model)
        with Executor(client, 1, cache=cache) as pool:
            assert results(submit_each_way(pool, model)) == {number}
        assert len(client.status(all=True)) == 2, "each version has its own results"


def test_a_second_import_counts_as_a_reload(client, edit, model):
    with Executor(client, 1) as pool:
        assert pool.submit(model.f, 0).result() == 1
        edit(2)
        del sys.modules["edited"]
        assert pool.submit(importlib.import_module("edited").f, 0).result() == 2


def test_calls_from_before_a_reload_keep_the_old_code(client, tmp_path, edit, model):
    os.mkfifo(gate := tmp_path / "gate")
    with Executor(client, 1, cache=tmp_path / "cache") as pool:
        assert pool.submit(model.f, 0).result() == 1
        pool.submit(gate.read_text)
        before = [pool.submit(model.f, 0) for _ in range(20)]
        edit(2)
        importlib.reload(model)
        after = [pool.submit(model.f, 0) for _ in range(20)]
        gate.write_text("")
        assert (results(before), results(after)) == ({1}, {2})


def test_an_edit_that_was_not_reloaded_fails_and_keeps_nothing(client, tmp_path, edit, model):
    edit(2)
    with Executor(client, 1, cache=tmp_path / "cache") as pool:
        for future in submit_each_way(pool, model):
            with pytest.raises(NestorError, match=r"edited\.\S+ is not the same.*reload"):
                future.result()
        edit(1)  # which leaves the worker ahead of the file too
        assert results(submit_each_way(pool, model)) == {1}
    with Executor(client, 1, cache=tmp_path / "cache") as pool:
        assert results(submit_each_way(pool, model)) == {1}


def test_code_that_is_replaced_in_place_gets_a_new_key_and_worker(client, tmp_path, edit, model):
    """As IPython's autoreload does it."""
    f = model.f
    with Executor(client, 1, cache=tmp_path / "cache") as pool:
        assert pool.submit(indirect := lambda: f(0)).result() == 1
        edit(2)
        exec((tmp_path / "edited.py").read_text(), scope := {})
        f.__code__ = scope["f"].__code__
        assert pool.submit(indirect).result() == 2


def test_an_edited_initializer_fills_no_cache(client, tmp_path, edit, model):
    edit(2)
    with Executor(client, 1, cache=tmp_path / "cache", initializer=model.prepare) as pool:
        assert "edited.prepare" in str(pool.submit(lambda: model.OFFSET).exception())


def test_a_module_that_travels_by_value_needs_no_reload(client, tmp_path, edit, model):
    edit(2)
    cloudpickle.register_pickle_by_value(model)
    try:
        with Executor(client, 1, cache=tmp_path / "cache") as pool:
            assert pool.submit(model.f, 0).result() == 1
    finally:
        cloudpickle.unregister_pickle_by_value(model)


def test_a_default_that_differs_by_process_is_no_edit(script, tmp_path):
    (tmp_path / "model.py").write_text("import os\ndef f(pid=os.getpid()): return 7\n")
    program = """
        import model
        from nestor.api import Executor, start
        with start(cores=1) as client, Executor(client, cache="results") as pool:
            print(pool.submit(model.f).result())
    """
    # The start of a process is known only to a tick, in which the edit must not lie.
    written_at = (tmp_path / "model.py").stat().st_ctime
    wait_until(lambda: time.time() > written_at + 2 / os.sysconf("SC_CLK_TCK"))
    assert script(program).stdout == "7\n"
