"""Reads a Flux version 1 jobspec (RFC 25) as the arguments of a submit.

What Nestor cannot honour is refused by name. Import this only when it is needed: it is slow.
"""

import json
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, model_validator

from nestor.protocol.documents import Section
from nestor.protocol.errors import RefusedError
from nestor.protocol.input_files import FilePath, naming, read_text
from nestor.protocol.parsing import TOO_LONG, check_bounds

_FILE_BYTES = 4 * 2**20
_YAML_VALUES = 100_000
_NUMBER_CHARACTERS = 1000
_DEPENDENCY_SCHEMES = {
    "after": "afterstart",
    **{scheme: scheme for scheme in ("afterstart", "afterok", "afternotok", "afterany")},
}
_ALLOWED_INSIDE = {
    "node": (["slot"],),
    "slot": (["core"], ["core", "gpu"]),
    "core": ([],),
    "gpu": ([],),
}

_Count = Annotated[int, Field(ge=1, lt=2**31)]


class _Resource(Section):
    type: Literal["node", "slot", "core", "gpu"]
    count: int = Field(ge=0, lt=2**31)
    inside: list["_Resource"] = Field(alias="with", default_factory=list)
    label: str | None = None
    unit: str | None = None
    exclusive: bool = False

    @model_validator(mode="after")
    def _follows_version_1(self) -> Self:
        if self.count == 0 and self.type != "gpu":
            raise ValueError(f"the count of a {self.type} should be at least 1")
        inside = sorted(resource.type for resource in self.inside)
        if inside not in _ALLOWED_INSIDE[self.type]:
            raise ValueError(
                f"a {self.type} with {', '.join(inside) or 'nothing'} is not version 1; "
                "nest an optional node, then a slot, then a core and an optional gpu"
            )
        return self


class _TaskCount(Section):
    per_slot: Literal[1] | None = None
    total: _Count | None = None

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if (self.per_slot is None) == (self.total is None):
            raise ValueError("should have either per_slot or total")
        return self


class _Task(Section):
    command: list[str] = Field(min_length=1)
    slot: str
    count: _TaskCount


class _Dependency(Section):
    scheme: str
    value: str


class _Stream(Section):
    type: Literal["file", "kvs"] = "file"
    path: str | None = None


class _Output(Section):
    stdout: _Stream = _Stream()
    stderr: _Stream = _Stream()


class _ShellOptions(Section):
    output: _Output = _Output()
    rlimit: Any = None  # the submitter's limits, which Flux copies into every jobspec unasked


class _Shell(Section):
    options: _ShellOptions = _ShellOptions()


class _Job(Section):
    name: str | None = None


class _System(Section):
    duration: float = Field(ge=0, allow_inf_nan=False)  # 0 is unlimited
    cwd: str | None = None
    environment: dict[str, str | None] | None = None
    dependencies: list[_Dependency] = Field(default_factory=list)
    constraints: dict[str, Any] = Field(default_factory=dict)
    job: _Job = _Job()
    shell: _Shell = _Shell()


class _Attributes(Section):
    system: _System
    user: Any = None


class _Jobspec(Section):
    version: Literal[1]
    resources: list[_Resource] = Field(min_length=1, max_length=1)
    tasks: list[_Task] = Field(min_length=1, max_length=1)
    attributes: _Attributes


def read_jobspec(path: FilePath) -> dict[str, object]:
    """Keyword arguments of `Client.submit`; only those that the jobspec sets."""
    with naming(path):
        check_bounds(document := _parse(read_text(path, _FILE_BYTES)))
        jobspec = _Jobspec.check(document)
        system = jobspec.attributes.system
        output = system.shell.options.output
        environment = system.environment or {}
        arguments = {
            "command": jobspec.tasks[0].command,
            **_shape(jobspec.resources[0], jobspec.tasks[0]),
            **_dependencies(system.dependencies),
            "requires": _required_properties(system.constraints) or None,
            "time_limit": system.duration or None,
            "cwd": system.cwd,
            "env": {name: text for name, text in environment.items() if text is not None} or None,
            "name": system.job.name,
            "output": _output_path(output.stdout),
            "error": _output_path(output.stderr),
        }
        return {name: value for name, value in arguments.items() if value is not None}


def _parse(text: str) -> object:
    try:
        if text.lstrip().removeprefix("{").lstrip().startswith('"') and text.rstrip().endswith("}"):
            return json.loads(text)  # PyYAML would refuse its tabs, and misread 1e3
        _check_yaml(yaml.compose(text, _CountingLoader))
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise RefusedError(f"line {line} is not valid YAML: {error.problem}") from None
    # PyYAML lets the errors of its conversions through, as for `!!bool maybe`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise RefusedError(f"is not valid YAML or JSON: {' '.join(str(error).split())}") from None


class _CountingLoader(yaml.SafeLoader):
    """Gives up at the limit, as PyYAML would take minutes over the largest file."""

    values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values += 1
        if self.values > _YAML_VALUES:
            raise RefusedError(f"has more than {_YAML_VALUES:,} values; shorten it, or use JSON")
        return super().compose_node(parent, index)


def _check_yaml(root: yaml.Node | None) -> None:
    """Refuses repeated keys, and aliases that would make the document huge or endless."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
            if len(set(keys)) < len(keys):
                line = node.start_mark.line + 1
                raise RefusedError(f"the table in line {line} repeats a key; keep one")
            nodes += [part for pair in node.value for part in pair]
        elif node and node.tag.endswith(":int") and len(node.value) > _NUMBER_CHARACTERS:
            raise RefusedError(TOO_LONG)  # before PyYAML multiplies out one in base 60
        if len(nodes) > _YAML_VALUES:
            raise RefusedError(f"has more than {_YAML_VALUES:,} values; use fewer aliases")


def _shape(top: _Resource, task: _Task) -> dict[str, object]:
    if top.type not in ("node", "slot"):
        raise RefusedError(f"resources begin with a {top.type}; begin with a node or a slot")
    node, slot = (top, top.inside[0]) if top.type == "node" else (None, top)
    if task.slot != slot.label:
        raise RefusedError(f"no slot has the task's label {task.slot!r:.60}; label the slot so")
    nodes = node.count if node else 1
    tasks = task.count.total or nodes * slot.count
    if tasks < nodes:
        raise RefusedError(f"{tasks} tasks cannot use {nodes} nodes; raise the total")
    per_task = {resource.type: resource.count for resource in slot.inside}
    return {
        "nodes": nodes if node else None,
        "tasks": tasks,
        "tasks_per_node": slot.count if node and task.count.per_slot else None,
        "cores_per_task": per_task["core"],
        "gpus_per_task": per_task.get("gpu") or None,
        "exclusive": True if node and node.exclusive else None,
    }


def _dependencies(dependencies: list[_Dependency]) -> dict[str, object]:
    jobs, begins = [], []
    for dependency in dependencies:
        scheme, value = dependency.scheme, dependency.value
        if scheme in _DEPENDENCY_SCHEMES:
            jobs.append(f"{_DEPENDENCY_SCHEMES[scheme]}:{value}")
        elif scheme != "begin-time":
            raise RefusedError(
                f"the dependency scheme {scheme!r:.60} is not supported; "
                f"use {', '.join(_DEPENDENCY_SCHEMES)} or begin-time"
            )
        elif value.replace(".", "", 1).isdecimal():
            begins.append(float(value))
        else:
            raise RefusedError(f"begin-time {value!r:.60} is not a time; give Unix seconds")
    return {"dependency": jobs or None, "begin": max(begins, default=None)}


def _required_properties(constraint: object) -> list[str]:
    """Flattens a constraint (RFC 31), as far as it says that properties are present or absent."""
    if not isinstance(constraint, dict):
        raise RefusedError(f"the constraint {constraint!r:.60} should be a table of operators")
    required: list[str] = []
    for operator, operands in constraint.items():
        if not isinstance(operands, list):
            raise RefusedError(f"the constraint {operator!r:.60} should hold a list")
        if operator == "properties" and all(isinstance(name, str) for name in operands):
            required += operands
        elif operator == "and" or (operator == "or" and len(operands) == 1):
            required += [name for operand in operands for name in _required_properties(operand)]
        elif operator == "not" and len(names := _required_properties({"and": operands})) == 1:
            required.append(names[0][1:] if names[0].startswith("^") else f"^{names[0]}")
        else:
            raise RefusedError(
                f"the constraint {operator!r:.60} is not supported here; "
                "use a list of properties, `and`, or `not` of one property"
            )
    return required


def _output_path(stream: _Stream) -> str | None:
    if stream.path and "{{" in stream.path:
        raise RefusedError(f"the template in {stream.path!r:.80} is not supported; use --output")
    return stream.path
