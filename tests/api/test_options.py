"""How options become a spec. No instance is needed."""

import datetime
import os
import signal
import subprocess
import sys
import time

import pytest

import nestor.api
from nestor.api import RefusedError
from nestor.api._requests.starting import make_settings
from nestor.api._submit.spec_fields import read_changes
from nestor.api._submit.specs import SpecReader
from nestor.api._values.option_types import declared
from nestor.api._values.values import to_argv
from nestor.api.options import Changes, ChildOptions, JobOptions, WorkerOptions, given
from nestor.protocol.process_state import ProcessState
from nestor.protocol.shape import Shape
from nestor.protocol.spec import AMENDABLE, JobSpec, unpack_spec
from nestor.protocol.wire import unpack
from nestor.storage.state_dir import StateDir


def spec_of(**options):
    return unpack_spec(SpecReader(StateDir("state")).pack(given(options, JobOptions), [b"true"])[0])


def environment_of(**options):
    reader = SpecReader(StateDir("state"))
    spec = unpack_spec(reader.pack(options, None)[0])
    merged = unpack(reader.blobs[spec.environment]) | dict(spec.variables)
    ProcessState.take_from(merged)
    return {os.fsdecode(name): os.fsdecode(value) for name, value in merged.items()}


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"nodes": None}, Shape()),
        ({"nodes": 2}, Shape(tasks=2, nodes=2, exclusive=True)),
        ({"nodes": 2, "tasks": 6}, Shape(tasks=6, nodes=2)),
        ({"nodes": 2, "tasks_per_node": 3}, Shape(tasks=6, nodes=2, tasks_per_node=3)),
        ({"nodes": 2, "cores_per_task": 4}, Shape(tasks=2, nodes=2, cores_per_task=4)),
        ({"mem": "2G", "mem_per_task": 5}, Shape(memory_per_node=2**31, memory_per_task=5)),
        ({"io": "1MB/s"}, Shape(io=(("", 10**6),))),
        ({"io": ["b=1MB/s", "a=2MB/s"]}, Shape(io=(("a", 2 * 10**6), ("b", 10**6)))),
        ({"resources": ["license=2"]}, Shape(pools=(("license", 2),))),
        ({"resources": {"power": "1kW"}}, Shape(pools=(("power", 1000),))),
        ({"requires": ["fast,^old"]}, Shape(requires=("^old", "fast"))),
    ],
)
def test_shapes(options, shape):
    assert spec_of(**options).shape == shape


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        ({"time_limit": 10}, "time_limit", 10),
        ({"time_limit": "10"}, "time_limit", 600),
        ({"time_limit": datetime.timedelta(hours=1)}, "time_limit", 3600),
        ({"time_limit": "inf"}, "time_limit", None),
        ({"array": 3}, "indexes", ((1, 3, 1),)),
        ({"array": range(0, 10, 4)}, "indexes", ((0, 8, 4),)),
        ({"array": "1-9:2%3"}, "max_running", 3),
        ({"fan_out": "4x2"}, "fan_out", (4, 2)),
        ({"fan_out": 3}, "fan_out", (3,)),
        ({"signal": "USR1@90"}, "warning", (signal.SIGUSR1, 90)),
        ({"signal": "sigterm"}, "warning", (signal.SIGTERM, 60)),
        ({"begin": "2030-01-01T00:00+00:00"}, "begin", 1893456000),
        ({"items": [{"a": 1, "b": 2}]}, "columns", ("a", "b")),
        ({"dependency": 4}, "dependencies", (("afterok", 4, None),)),
        (
            {"dependency": "afterok:1:2_[3,5],afterany:4"},
            "dependencies",
            (("afterok", 1, None), ("afterok", 2, 3), ("afterok", 2, 5), ("afterany", 4, None)),
        ),
    ],
)
def test_forms(options, field, value):
    assert getattr(spec_of(**options), field) == value


def test_times_from_now():
    before = time.time()
    assert before + 600 <= spec_of(begin="+10m").begin <= time.time() + 600
    assert before <= spec_of(begin="3:07").begin <= time.time() + 25 * 3600


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"taks": 2}, "did you mean tasks"),
        ({"tasks": "many"}, "not a count"),
        ({"tasks": 2**70}, "not a count"),
        ({"mem": "4"}, "needs a unit"),
        ({"mem": -1}, "out of range"),
        ({"time_limit": -1}, "negative"),
        ({"time_limit": float("nan")}, "not a number"),
        ({"array": 0}, "not a rising range"),
        ({"array": "1-5%"}, "count after %"),
        ({"each_line": "f", "items": ["a"]}, "only one"),
        ({"items": []}, "no items"),
        ({"items": ["a\0"]}, "NUL"),
        ({"items": [{"a": 1}, {"b": 1}]}, "same keys"),
        ({"each_line": "missing.txt"}, "missing.txt"),
        ({"dependency": "afterlunch:1"}, "not a dependency"),
        ({"dependency": "afterok"}, "not a dependency"),
        ({"dependency": "afterok:1/2"}, "another instance"),
        ({"begin": "25:61"}, "not a time"),
        ({"signal": "WAKE@1s"}, "not a signal"),
        ({"resources": ["license"]}, "NAME=AMOUNT"),
        ({"env": ["=1"]}, "cannot name a variable"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(RefusedError, match=cause):
        spec_of(**options)


def test_a_command_is_a_list_of_words(tmp_path):
    assert to_argv(["a", b"\xff", 3, tmp_path]) == [b"a", b"\xff", b"3", bytes(tmp_path)]
    with pytest.raises(RefusedError, match="list of words"):
        to_argv("echo hello")


def test_changes_hold_only_what_was_given():
    changes = read_changes({"time_limit": "1h", "priority": None, "mem": "1K"})
    assert changes == {"time_limit": 3600, "shape": {"memory_per_node": 1024}}


def test_each_declared_field_is_one_of_the_spec():
    fields = {option.field for option in declared(ChildOptions).values()} - {None}
    assert "held" in fields
    assert fields <= {*JobSpec._fields, *Shape._fields}


def test_the_leader_amends_the_fields_that_update_takes():
    fields = {option.field for option in declared(Changes).values()}
    assert fields == (AMENDABLE - {"shape"}) | set(Shape._fields)


def test_a_worker_takes_only_options_of_jobs():
    assert WorkerOptions.__annotations__.keys() <= declared(JobOptions).keys()


def test_variables_of_the_enclosing_job_are_not_inherited(monkeypatch):
    outer = ["SLURM_PROCID", "PMI_FD", "NESTOR_COMMAND", "NESTOR_RSH_TARGET"]
    outer += ["CUDA_VISIBLE_DEVICES", "OMPI_MCA_plm_rsh_agent"]
    for name in [*outer, "OMPI_MCA_btl"]:
        monkeypatch.setenv(name, "1")
    assert not environment_of().keys() & outer
    assert "OMPI_MCA_btl" in environment_of()
    assert environment_of(env=["SLURM_*"]).keys() & outer == {"SLURM_PROCID"}
    assert "NESTOR_COMMAND" not in environment_of(env=["*"])


def test_environment_rules_apply_in_order(monkeypatch):
    monkeypatch.setenv("KEPT", "old")
    assert environment_of(env=["A=1", "-*", "KEPT", "B=x=y"]) == {"KEPT": "old", "B": "x=y"}
    assert "KEPT" not in environment_of(env={"KEPT": None})


def test_settings_do_not_depend_on_the_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = make_settings(["true"], machine="m.toml", scheduler="own.py:Own", hosts="n[1-2]")
    assert settings.machine == f"{tmp_path}/m.toml"
    assert settings.scheduler == f"{tmp_path}/own.py:Own"
    assert settings.state_dir.startswith(f"{tmp_path}/.nestor/")
    assert settings.hosts == ("n1", "n2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("blocking", "awaiting", "only_awaiting"),
    [
        (nestor.api.Client, nestor.api.AsyncClient, {"connect", "start"}),
        (nestor.api.Job, nestor.api.AsyncJob, set()),
    ],
)
def test_both_clients_have_the_same_methods(blocking, awaiting, only_awaiting):
    missing = {name for name in dir(awaiting) if name[0] != "_"} - set(dir(blocking))
    assert missing == only_awaiting


def test_the_blocking_client_imports_nothing_slow(client):
    program = (
        "import sys, nestor.api\n"
        "nestor.api.connect().submit(['true']).wait()\n"
        "print(*{'asyncio', 'zmq', 'pydantic', 'sqlite3', 'networkx'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"\n"
