import json
import resource

import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.jobspec import read_jobspec
from nestor.protocol.notices import NestorWarning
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
CORE_LIMIT = resource.getrlimit(resource.RLIMIT_CORE)[0]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def read(text, replaced=()):
        (tmp_path / "job.yaml").write_text(text)
        return read_jobspec(tmp_path / "job.yaml", replaced)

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
        "shell": {"options": {"rlimit": {"core": CORE_LIMIT}, "output": output}},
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


def dry_run(options=(), *, nodes=None, slots=1, cores=1, gpus=0, command=("app",), **system):
    """As Flux writes it. Nodes with a single core are whole, as they are after -N alone."""
    inside = [{"type": "core", "count": cores}, {"type": "gpu", "count": gpus}]
    top = {"type": "slot", "count": slots, "label": "task", "with": inside[: 1 + bool(gpus)]}
    if nodes:
        top = {"type": "node", "count": nodes, "exclusive": cores == 1, "with": [top]}
    tasks = [{"command": command, "slot": "task", "count": {"per_slot": 1}}]
    system |= {"duration": 0, "shell": {"options": dict(options)}}
    return json.dumps(
        {"version": 1, "resources": [top], "tasks": tasks, "attributes": {"system": system}}
    )


@pytest.mark.parametrize(
    ("kind", "count", "resources", "expected"),
    [
        ("node", 3, {"nodes": 2}, (2, 6, 3, 1, None, True)),
        ("node", 2, {"nodes": 2, "cores": 4, "gpus": 1}, (2, 4, 2, 2, 1, None)),
        ("core", 1, {"nodes": 2, "cores": 4}, (2, 8, 4, 1, None, None)),
        ("core", 1, {"slots": 5}, (None, 5, None, 1, None, None)),
    ],
)
def test_tasks_that_are_counted_by_node_or_core(read, kind, count, resources, expected):
    job = read(dry_run({"per-resource": {"type": kind, "count": count}}, **resources))
    keys = ("nodes", "tasks", "tasks_per_node", "cores_per_task", "gpus_per_node", "exclusive")
    assert tuple(map(job.get, keys)) == expected


def test_a_number_of_tasks_that_depends_on_the_nodes_is_refused(read):
    with pytest.raises(RefusedError, match="by core is not supported with whole nodes"):
        read(dry_run({"per-resource": {"type": "core", "count": 1}}, nodes=2))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"signal": 1}, {"signal": "USR1@60"}),
        ({"signal": {"signum": 12, "timeleft": 30.0}}, {"signal": "12@30.0"}),
        ({"signal": {"timeleft": "5m"}}, {"signal": "USR1@5m"}),
        ({"input": {"stdin": {"type": "file", "path": "in"}}}, {"input": "in"}),
        ({"output": {"mode": "append"}}, {"open_mode": "append"}),
        ({"output": {"stderr": {"path": "{{name}}-{{id.dec}}"}}}, {"error": "app-{id}"}),
        ({"output": {"stdout": {"buffer": {"type": "none"}}, "batch-timeout": 0.05}}, {}),
        ({"cpu-affinity": "per-task", "exit-on-error": 1, "exit-timeout": "none"}, {}),
    ],
)
def test_shell_options_that_nestor_meets(read, options, expected):
    assert read(dry_run(options)) == read(dry_run()) | expected


def test_templates_in_the_command(read):
    words = ["app", "-np={{size}}", "{{.Id}}", "{{other}}"]
    assert read(dry_run(slots=4, command=words))["command"] == ["app", "-np=4", *words[2:]]
    with pytest.raises(RefusedError, match=r"{{task.id}} in the command"):
        read(dry_run(command=["app", "{{task.id}}"]))


def test_what_the_command_line_replaces_is_not_refused(read):
    text = dry_run({"output": {"stdout": {"path": "{{node.name}}"}}}, command=["{{tmpdir}}/app"])
    assert read(text, {"output", "command"}) == {"tasks": 1, "cores_per_task": 1}


def test_one_warning_names_all_that_is_not_honoured(read):
    options = {
        "cpu-affinity": "off",
        "taskmap": {"scheme": "cyclic"},
        "rlimit": {"core": CORE_LIMIT, "nofile": 1},
        "input": {"stdin": {"path": "in"}},
        "output": {"stdout": {"path": "out", "label": True}},
    }
    environment = {"FLUX_URI": "local:///run/flux", "SLURM_PROCID": "0", "A": "a"}
    with pytest.warns(NestorWarning) as caught:
        job = read(dry_run(options, slots=2, queue="debug", environment=environment))
    (message,) = (str(each.message) for each in caught)
    names = ("affinity=off", "taskmap", "of nofile (", "input", "stdout.label", "queue", "FLUX_URI")
    assert [name for name in names if name not in message] == []
    assert job["env"] == {"A": "a"}
    assert read(dry_run(environment={"FLUX_LIMITER": "1"}))["env"] == {"FLUX_LIMITER": "1"}


def batch(script, *broker_options, **files):
    return dry_run(
        {"per-resource": {"type": "node"}, "mpi": "none", "exit-timeout": "none"},
        slots=2,
        command=["flux", "broker", *broker_options, "{{tmpdir}}/script", "word"],
        files={"script": {"mode": 33216, "encoding": "utf-8", "data": script}, **files},
    )


def test_a_batch_script_runs_once_on_all_the_slots(read):
    script = "#!/bin/sh\n# flux run is gone\n./heat flux.in\n"
    expected = {
        "script": script,
        "command": ["word"],
        "tasks": 2,
        "cores_per_task": 1,
        "once": True,
    }
    assert read(batch(script)) == expected
    with pytest.warns(NestorWarning, match="broker option -c"):
        assert read(batch(script, "-c{{tmpdir}}/conf.json", **{"conf.json": {}})) == expected
    with pytest.raises(RefusedError, match="line 4 of its script calls `flux run`"):
        read(batch(f"{script}flux run hostname\n"))


def test_a_batch_script_is_the_same_job_each_time_and_leads_a_child(nestor):
    (nestor.cwd / "job.json").write_text(batch('#!/bin/sh\nnestor run echo "$1" > said\n'))
    nestor.start("--cores", 2)
    submit = ("batch", "--wait", "--key", "k", "--jobspec", "job.json")
    assert nestor(*submit).stdout == nestor(*submit).stdout
    assert (nestor.cwd / "said").read_text() == "word\n"


def test_a_duration_of_zero_is_no_limit(read):
    assert read(JOBSPEC) == ARGUMENTS


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ("constraints: {hostlist: [a]}", "'hostlist' is not supported"),
        ("constraints: {or: [{properties: [a]}, {properties: [b]}]}", "'or' is not supported"),
        ("constraints: {not: [{properties: [a, b]}]}", "'not' is not supported"),
        ("dependencies: [{scheme: fluid, value: a}]", "'fluid' is not supported"),
        ("enviroment: {A: b}", "did you mean environment"),
        ("shell: {options: {output: {stdout: {path: 'o{{node.id}}'}}}}", "template {{node.id}}"),
        ("shell: {options: {env-expand: {R: '{{rank}}'}}}", "env-expand is not supported"),
        ("shell: {options: {stage-in: 1}}", "stage-in is not supported"),
        ("shell: {options: {per-resource: {type: node, count: 2}}}", "but no nodes"),
        ("files: {in.txt: {data: x}}", "attached file 'in.txt'"),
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


@pytest.mark.filterwarnings("ignore")
def test_damaged_jobspecs(tmp_path):
    sample = f"{JOBSPEC}    constraints: {{not: [{{properties: [a]}}]}}\n"
    assert_reads_or_refuses(read_jobspec, tmp_path / "job.yaml", sample)
