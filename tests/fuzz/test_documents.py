"""Well-formed files with wrong values are refused, or else work all the way to their use."""

import json
import random
import tomllib

import pytest
import yaml

from nestor.api import Workflow
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.jobspec import read_jobspec
from nestor.resources.machine import read_machine
from nestor.simulator import comparison_page, read_trace, simulate
from support.cluster import EXAMPLES
from support.fuzz import EFFORT, altered, damaged

MACHINE = tomllib.loads((EXAMPLES / "machines" / "two-switches.toml").read_text())
FLOW = tomllib.loads((EXAMPLES / "workflow.toml").read_text())
JOBSPEC = yaml.safe_load("""
version: 1
resources:
- {type: node, count: 2, with: [{type: slot, count: 1, label: s, with: [{type: core, count: 2}]}]}
tasks: [{command: [app, word], slot: s, count: {per_slot: 1}}]
attributes:
  system:
    duration: 60
    environment: {A: b}
    dependencies: [{scheme: afterok, value: "1"}, {scheme: begin-time, value: "1.5"}]
    constraints: {and: [{properties: [fast]}, {not: [{properties: [old]}]}]}
    files: {}
    shell:
      options:
        output: {stdout: {type: file, path: "out-{{id}}"}, mode: append}
        per-resource: {type: node, count: 2}
        signal: {signum: 10, timeleft: 5}
        rlimit: {}
""")
BATSIM = {
    "nb_res": 4,
    "jobs": [
        {"id": 1, "subtime": 0, "res": 3, "walltime": 9, "profile": "wait", "io": 5, "bb": 1},
        {"id": 2, "subtime": 1, "res": 2, "deadline": 5, "profile": "both", "user": "u"},
    ],
    "profiles": {
        "wait": {"type": "delay", "delay": 5},
        "work": {"type": "parallel", "cpu": [1e9, 2e9]},
        "both": {"type": "composed", "seq": ["wait", "work"], "repeat": 2},
    },
}
WORKFLOW = {
    "name": "w",
    "schemaVersion": "1.5",
    "workflow": {
        "specification": {
            "tasks": [
                {"name": "a", "id": "a", "parents": [], "children": ["b"]},
                {"name": "b", "id": "b", "parents": ["a"], "children": []},
            ]
        },
        "execution": {
            "tasks": [
                {"id": "a", "runtimeInSeconds": 2, "coreCount": 1, "command": {"program": "p"}},
                {"id": "b", "runtimeInSeconds": 1.5, "memoryInBytes": 9, "priority": 1},
            ],
            "machines": [{"nodeName": "n", "cpu": {"coreCount": 2}}],
        },
    },
}
SWF = "; MaxProcs: 4\n" + "".join(f"{n} {n} 0 5 3 -1 -1 3 9 -1 1 1 1 1 1 1 -1 -1\n" for n in (1, 2))


def to_toml(value, is_top=True):
    if isinstance(value, dict):
        pairs = [f"{json.dumps(key)} = {to_toml(each, False)}" for key, each in value.items()]
        return "\n".join(pairs) if is_top else f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(to_toml(each, False) for each in value)}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def replay(path, **options):
    result = simulate(read_trace(path, **options))
    json.dumps(result.to_json(), allow_nan=False)
    comparison_page([result])


def replay_on(machine):
    graph = read_machine(machine)
    graph.totals(), graph.to_dot()
    (trace := machine.with_name("trace.json")).write_text(json.dumps(BATSIM))
    replay(trace, machine=graph)


def assert_used_or_refused(use, path, texts):
    used = 0
    for text in texts:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        try:
            use(path)
            used += 1
        except RefusedError as error:
            assert "\n" not in str(error) and len(str(error)) < 1000, text
        except Exception as error:
            raise AssertionError(f"{error!r} from {text!r:.2000}") from error
    assert used, "not even the mildest damage was read"


@pytest.mark.parametrize(
    ("name", "document", "write", "use"),
    [
        ("machine.toml", MACHINE, to_toml, replay_on),
        ("flow.toml", FLOW, to_toml, Workflow.read),
        ("jobspec.json", JOBSPEC, json.dumps, read_jobspec),
        ("batsim.json", BATSIM, json.dumps, lambda path: replay(path, io=8, resources={"bb": 4})),
        ("workflow.json", WORKFLOW, json.dumps, replay),
    ],
    ids=["machine", "flow", "jobspec", "batsim", "workflow"],
)
def test_altered_values(tmp_path, name, document, write, use):
    rng = random.Random(EFFORT)
    texts = (write(altered(document, rng)) for _ in range(150 * EFFORT))
    assert_used_or_refused(use, tmp_path / name, texts)


def test_a_damaged_log_that_is_read_can_be_replayed(tmp_path):
    assert_used_or_refused(replay, tmp_path / "log.swf", damaged(SWF.encode(), 300))
