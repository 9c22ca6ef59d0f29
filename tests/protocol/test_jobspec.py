import json

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.jobspec import read_jobspec
from support.data import data_file
from support.fuzz import assert_reads_or_refuses

JOBSPEC = """version: 1
resources:
  - {type: slot, count: 3, label: s, with: [{type: core, count: 2}]}
tasks:
  - {command: [app, --fast], slot: s, count: {per_slot: 1}}
attributes:
  system:
    duration: 0
"""
ARGUMENTS = {"command": ["app", "--fast"], "tasks": 3, "cores_per_task": 2}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "job.yaml").write_text(text)
        return read_jobspec(tmp_path / "job.yaml")

    return read


def test_valid_flux_jobspecs():
    keys = ("nodes", "tasks", "tasks_per_node", "cores_per_task", "gpus_per_task", "time_limit")
    jobs = {path.stem: read_jobspec(path) for path in data_file("jobspec/valid").iterdir()}
    assert {name: tuple(map(job.get, keys)) for name, job in jobs.items()} == {
        "example1": (4, 4, 1, 2, None, 3600),
        "gpu_count_zero": (1, 1, 1, 1, None, 3600),
        "use_case_1.1": (4, 4, 1, 1, None, 3600),
        "use_case_2.1": (4, 5, None, 1, None, 3600),
        "use_case_2.2": (None, 10, None, 2, None, 3600),
        "use_case_2.3": (None, 10, None, 2, 1, 3600),
        "use_case_2.4": (4, 16, 4, 1, 1, 3600),
    }


@pytest.mark.parametrize(
    ("name", "cause"),
    {
        "core_count_invalid": "count of a core",
        "duration_missing": "duration is missing",
        "gpu_count_invalid": "count: should be greater than or equal to 0",
        "node_vertex_missing_count": "count is missing",
        "node_vertex_with_notarray": "with: should be a valid list",
        "node_vertex_with_toomany": "with: should be a valid list, not None",
        "node_vertex_zero_count": "count of a node",
        "res_type_unknown": "type: should be 'node'.*smurf",
        "slot_node": "a node with nothing",
        "task_count_per_resource": "unknown key 'per_resource'",
        "version_wrong": "version: should be 1",
        "with_toomany": "smurf",
        "with_whatnow": "piglets",
    }.items(),
)
def test_invalid_flux_jobspecs(name, cause):
    with pytest.raises(RefusedError, match=f"{name}.yaml: .*{cause}"):
        read_jobspec(data_file(f"jobspec/invalid/{name}.yaml"))


def test_json_as_flux_writes_it(read):
    slot = {"type": "slot", "count": 1, "label": "s", "with": [{"type": "core", "count": 1}]}
    output = {"stdout": {"type": "file", "path": "out"}, "stderr": {"path": "err"}}
    system = {
        "duration": 90,
        "cwd": "/scratch",
        "environment": {"A": "1", "UNSET": None},
        "job": {"name": "big"},
        "shell": {"options": {"rlimit": {"core": 0}, "output": output}},
        "constraints": {"and": [{"properties": ["a", "^b"]}, {"not": [{"properties": ["c"]}]}]},
        "dependencies": [
            {"scheme": "afterok", "value": "12"},
            {"scheme": "after", "value": "13"},
            {"scheme": "begin-time", "value": "1700000000.5"},
        ],
    }
    document = {
        "version": 1,
        "resources": [{"type": "node", "count": 2, "exclusive": True, "with": [slot]}],
        "tasks": [{"command": ["app"], "slot": "s", "count": {"per_slot": 1}}],
        "attributes": {"system": system},
    }
    assert read(json.dumps(document, indent="\t")) == {
        "command": ["app"],
        "nodes": 2,
        "tasks": 2,
        "tasks_per_node": 1,
        "cores_per_task": 1,
        "exclusive": True,
        "requires": ["a", "^b", "^c"],
        "time_limit": 90.0,
        "name": "big",
        "dependency": ["afterok:12", "afterstart:13"],
        "begin": 1700000000.5,
        "cwd": "/scratch",
        "env": {"A": "1"},
        "output": "out",
        "error": "err",
    }


def test_a_duration_of_zero_is_no_limit(read):
    assert read(JOBSPEC) == ARGUMENTS


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ("constraints: {hostlist: [a]}", "'hostlist' is not supported"),
        ("constraints: {or: [{properties: [a]}, {properties: [b]}]}", "'or' is not supported"),
        ("constraints: {not: [{properties: [a, b]}]}", "'not' is not supported"),
        ("dependencies: [{scheme: fluid, value: a}]", "'fluid' is not supported"),
        ("queue: debug", "unknown key 'queue'"),
        ("shell: {options: {output: {stdout: {path: 'o{{id}}'}}}}", "template"),
        ("duration: 5", "repeats a key"),
        ("cwd: !!python/name:os.getcwd", "line 9 is not valid YAML"),
        ("cwd: !!bool maybe", "not valid YAML"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, attribute, cause):
    with pytest.raises(RefusedError, match=cause):
        read(f"{JOBSPEC}    {attribute}\n")


def test_aliases_are_allowed_but_not_bombs(read):
    def doubling(levels):
        lines = (f"    a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(levels))
        return f"{JOBSPEC}  user:\n    a0: &a0 {{x: 1}}\n{''.join(lines)}"

    assert read(doubling(3)) == ARGUMENTS
    for text in (doubling(60), "&loop [*loop]"):
        with pytest.raises(RefusedError, match="fewer aliases"):
            read(text)


def test_deep_nesting_is_refused(read):
    with pytest.raises(RefusedError):
        read("[" * 1000)


def test_damaged_jobspecs(tmp_path):
    sample = f"{JOBSPEC}    constraints: {{not: [{{properties: [a]}}]}}\n"
    assert_reads_or_refuses(read_jobspec, tmp_path / "job.yaml", sample)
