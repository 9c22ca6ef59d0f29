import csv
import json

import pytest

from nestor.protocol.errors import RefusedError
from nestor.simulator import After, read_trace, simulate
from support.data import data_file
from support.fuzz import assert_reads_or_refuses
from support.traces import EXAMPLE

# Seconds and parents. On two cores, only the critical-path order starts `long` at once.
TASKS = {
    "x": (4, []),
    "y": (4, []),
    "long": (10, []),
    "first": (1, []),
    "second": (3, ["first"]),
}


def document(tasks=TASKS):
    graph = [{"id": id, "name": id, "parents": parents} for id, (_, parents) in tasks.items()]
    runs = [{"id": id, "runtimeInSeconds": seconds} for id, (seconds, _) in tasks.items()]
    machines = [{"nodeName": name, "cpu": {"coreCount": 1}} for name in "ab"]
    execution = {"tasks": runs, "machines": machines}
    return {"workflow": {"specification": {"tasks": graph}, "execution": execution}}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "run.json").write_text(json.dumps(content))
        return read_trace(tmp_path / "run.json", **options)

    return read


def test_the_order_decides_the_makespan(read):
    trace = read(document())
    orders = "critical-path", "file", "depth"
    assert [simulate(trace, workflow_order=o).metrics.makespan for o in orders] == [12, 14, 14]
    started = {e.job.id: e.started_at for e in simulate(trace, workflow_order="depth").outcomes}
    assert started == {"first": 0, "x": 0, "y": 1, "long": 4, "second": 5}
    with pytest.raises(RefusedError, match="choose from critical-path, depth, file"):
        simulate(trace, workflow_order="random")


def test_edges_cores_and_missing_runs(read):
    content = document()
    graph, runs = (content["workflow"][part]["tasks"] for part in ("specification", "execution"))
    graph[0]["children"] = ["second"]
    runs[1] |= {"coreCount": 1.5, "command": {"program": "blast"}}
    del runs[2]
    trace = read(content)
    _, y, long, _, second = trace.jobs
    assert second.after == (After("x"), After("first"))
    assert (y.demand.shape.cores_per_task, y.demand.program, long.run_seconds) == (2, "blast", 0)
    assert trace.remarks() == ["1 job: no run time, so it takes none (task long)"]
    assert trace.machine.totals()["core"] == 2
    assert read(content, cores=5).machine.totals()["core"] == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (document({"a": (1, ["b"]), "b": (1, ["a"])}), "a -> b -> a"),
        (document({"a": (1, ["c"])}), "task a: `parents` has 'c', which is no task's id"),
        (document({"a": ("1", [])}), "task a: `runtimeInSeconds` is '1'"),
        (document({}), "holds no job"),
        ({"workflow": {"tasks": []}}, "older than WfFormat 1.5"),
        ({"workflow": {"specification": {"tasks": []}}}, "no run times"),
        ({"workflow": {"specification": {"tasks": []}, "execution": {"tasks": []}}}, "--cores"),
        ({"workflow": {"specification": {"tasks": [{"id": "a"}] * 2}, "execution": {}}}, "two"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(RefusedError, match=message):
        read(content)


def test_a_damaged_file_is_read_or_refused(tmp_path):
    assert_reads_or_refuses(read_trace, tmp_path / "run.json", json.dumps(document()))


def test_the_command_compares_orders(nestor):
    (nestor.cwd / "run.json").write_text(json.dumps(document()))
    both = "--workflow-order", "critical-path", "--workflow-order", "file"
    results = nestor.json("simulate", "run.json", *both, "--csv", "jobs.csv")
    assert [(each["workflow_order"], each["makespan"]) for each in results] == [
        ("critical-path", 12),
        ("file", 14),
    ]
    rows = csv.DictReader((nestor.cwd / "jobs.csv").read_text().splitlines())
    assert [row["workflow_order"] for row in rows] == ["critical-path"] * 5 + ["file"] * 5
    assert "no WfFormat workflow" in nestor.refusal("simulate", EXAMPLE, *both)


def test_a_real_workflow_keeps_its_edges_and_gains_by_the_order():
    path = data_file("workflows/montage-chameleon-2mass-015d-001.json")
    trace = read_trace(path, cores=16)
    result = simulate(trace)
    outcomes = {each.job.id: each for each in result.outcomes}
    tasks = json.loads(path.read_text())["workflow"]["specification"]["tasks"]
    assert len(outcomes) == len(tasks) == 310
    for task in tasks:
        assert all(
            outcomes[task["id"]].ended_at <= outcomes[c].started_at for c in task["children"]
        )
    assert result.metrics.makespan < 0.85 * simulate(trace, workflow_order="file").metrics.makespan
