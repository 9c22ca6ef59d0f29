"""Loading plugins, swapping them, and surviving their faults."""

import subprocess
import sys
from pathlib import Path

import pytest

import nestor.scheduler_plugins
from nestor.protocol.errors import RefusedError
from nestor.scheduler_plugins import Placement, Predictor, Scheduler
from nestor.scheduler_plugins.engine.dispatcher import Dispatcher, absolute_spec, available
from nestor.scheduler_plugins.registry import BUILT_IN
from nestor.scheduler_plugins.schedulers.easy import Easy
from support.data import REPOSITORY
from support.scheduling import Bench, flat

EXAMPLE = REPOSITORY / "examples/plugins/fair_share.py"


@pytest.fixture
def installed_example(tmp_path, monkeypatch):
    metadata = tmp_path / "fair_share-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: fair-share\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[nestor.schedulers]\nfair = fair_share:FairShare\n")
    (tmp_path / EXAMPLE.name).write_text(EXAMPLE.read_text())
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("fair_share", None)


@pytest.mark.parametrize("spec", [f"{EXAMPLE}:FairShare", "fair"])
def test_the_example_loads_by_file_and_by_entry_point(spec, installed_example):
    bench = Bench(flat(cores=1), scheduler=spec)
    bench.submit(10, count=3, user="ann")
    assert bench.starts(bench.submit(10, user="bob")) == [10]
    assert (bench.dispatcher.plugins["scheduler"], bench.dispatcher.faults) == (spec, [])
    assert available()["scheduler"]["fair"].startswith("Whoever has used")


def test_the_docs_cover_the_public_names_and_the_built_in_plugins():
    page = (REPOSITORY / "docs/plugins.md").read_text()
    names = [name for plugins in BUILT_IN.values() for name in plugins]
    assert [n for n in [*nestor.scheduler_plugins.__all__, *names] if f"`{n}" not in page] == []
    assert EXAMPLE.read_text().partition("\n\n")[2] in page


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("esay", "choose from easy, fcfs"),
        ("easy:depth=3", "no option 'depth'; its options: none"),
        ("conservative:depth", "write key=value"),
        ("conservative:depth=many", "as in depth=64"),
        ("conservative:depth=0", "at least 1"),
        ("absent.py:Mine", "no plugin file absent.py"),
        (f"{EXAMPLE}", "name the class"),
        (f"{EXAMPLE}:Fair", "defines no class 'Fair'"),
        (f"{EXAMPLE}:View", "is not a scheduler"),
    ],
)
def test_a_bad_spec_is_refused_and_changes_nothing(spec, message):
    dispatcher = Dispatcher(flat())
    with pytest.raises(RefusedError, match=message):
        dispatcher.set_plugins(scheduler=spec, placement="spread")
    assert dispatcher.plugins == {"scheduler": "easy", "placement": "pack", "predictor": "limit"}


@pytest.mark.parametrize("source", ["def broken(:", "raise SystemExit(3)", "import absent_module"])
def test_a_broken_file_is_refused(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(RefusedError, match="cannot load the scheduler"):
        Dispatcher(flat(), scheduler=f"{tmp_path}/mine.py:Mine")


def test_only_file_specs_depend_on_the_directory():
    assert absolute_spec("mine.py:Mine:a=1", Path("/home")) == "/home/mine.py:Mine:a=1"
    assert absolute_spec("fpfs:max_jumps=1", Path("/home")) == "fpfs:max_jumps=1"


def test_a_swap_takes_effect_with_jobs_running_and_waiting():
    bench = Bench(flat(), scheduler="fcfs")
    bench.start(100, tasks=2)
    head, short = bench.submit(100, tasks=4), bench.submit(10)
    assert bench.schedule() == []
    bench.dispatcher.set_plugins("easy", "spread", "knn")
    assert bench.starts(head, short) == [100, 0]


class RaisesHalfway(Scheduler):
    def schedule(self, view):
        view.start(next(view.queue()))
        raise SystemExit("enough")


class StartsEverything(Scheduler):
    def schedule(self, view):
        for job in view.queue():
            view.start(job)


class StartsOutOfTurn(Scheduler):
    def schedule(self, view):
        self.view = view
        view.start_in_order(view.queue())

    def finished(self, run, now):
        self.view.start_in_order(self.view.queue())


class Overdraws(Placement):
    def place(self, draft, job, view):
        draft.tasks[0], draft.remaining = draft.remaining, 0


class PredictsNonsense(Predictor):
    def predict(self, job):
        return float("nan")


@pytest.mark.parametrize(
    ("kind", "plugin", "message"),
    [
        ("scheduler", RaisesHalfway, "SystemExit: enough); easy has taken over"),
        ("scheduler", StartsEverything, "job 3, which does not fit"),
        ("scheduler", StartsOutOfTurn, "outside `schedule`"),
        ("placement", Overdraws, "more than is free"),
        ("predictor", PredictsNonsense, "predicted nan seconds"),
    ],
)
def test_a_faulty_plugin_is_reported_and_harms_no_job(kind, plugin, message):
    bench = Bench(flat(nodes=2, cores=1), **{kind: plugin()})
    assert bench.starts(*[bench.submit(10) for _ in range(3)]) == [0, 0, 10]
    [fault] = bench.dispatcher.faults
    assert message in fault
    assert bench.dispatcher.plugins == Dispatcher(flat()).plugins


def test_a_scheduler_promises_the_next_job_only_if_it_says_so_itself():
    class Mine(Easy):
        def schedule(self, view):
            view.wake_at(view.now + 5)
            if view.now >= 5:
                super().schedule(view)

    bench = Bench(flat(), scheduler=Mine())
    job = bench.submit()
    assert (bench.schedule(), bench.dispatcher.head(), bench.dispatcher.wake_at) == ([], None, 5)
    bench.now = 5
    assert bench.schedule() == [job]


def test_the_default_plugins_need_no_slow_imports():
    program = (
        "import sys; from nestor.scheduler_plugins.engine.dispatcher import *;"
        "from nestor.resources.graph import ResourceGraph; Dispatcher(ResourceGraph([]));"
        "print({'networkx', 'pydantic', 'importlib.metadata'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
