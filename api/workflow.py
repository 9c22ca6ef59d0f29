"""A graph of named jobs, as its author builds it. docs/workflows.md is its guide."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Unpack

from nestor.api._values.values import to_argv
from nestor.api.options import Command, FilePath, WorkflowOptions, given
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming

# These would make a dependency ambiguous.
_PUNCTUATED = re.compile(r"[:,/\[\]]|^\s|\s$")
_LIKE_AN_ID = re.compile(r"[0-9]+(_[0-9]+)?")
_MEANT_OPTIONS = {  # by words that other tools use
    **dict.fromkeys(("after", "depends", "depends_on", "deps", "needs", "parents"), "dependency"),
    **dict.fromkeys(("time", "timeout", "walltime"), "time_limit"),
    **dict.fromkeys(("cores", "cpus", "cpus_per_task", "threads"), "cores_per_task"),
    "gpus": "gpus_per_task",
    "memory": "mem",
    "stdout": "output",
    "stderr": "error",
}


class WorkflowJob(NamedTuple):
    argv: list[bytes]
    options: dict[str, Any]


class Workflow:
    """Jobs that depend on one another by name. `Client.submit_workflow` submits them as one."""

    def __init__(self, **defaults: Unpack[WorkflowOptions]) -> None:
        """`defaults` hold for every job. A `name` or `key` goes in front of each job's name."""
        self._defaults = _checked(defaults)
        self._jobs: dict[str, WorkflowJob] = {}
        self._source: FilePath | None = None

    @classmethod
    def read(cls, path: FilePath) -> "Workflow":
        """The workflow in a TOML file. More jobs can be added to it."""
        from nestor.api._submit.workflow_file import read_tables

        with naming(path):
            defaults, jobs = read_tables(path)
            with naming("defaults"):
                workflow = cls(**defaults)
            for name, table in jobs.items():
                workflow._add(name, table.pop("command", ()), table)
        workflow._source = path
        return workflow

    def add(self, name: str, command: Command, /, **options: Unpack[WorkflowOptions]) -> str:
        """Add a job, and return its name for use in a `dependency`. Jobs may come in any order."""
        self._add(name, command, options)
        return name

    def _add(self, name: str, command: Command, options: Mapping[str, Any]) -> None:
        _check_name(name)
        if name in self._jobs:
            raise RefusedError(f"two jobs are called {name!r:.60}; rename one")
        if len(self._jobs) == limits.WORKFLOW_JOBS:
            raise RefusedError(
                f"a workflow has at most {limits.WORKFLOW_JOBS:,} jobs; make arrays of similar ones"
            )
        with naming(f"job {name:.60}"):
            if not ((argv := to_argv(command)) and argv[0]) and "each_command" not in options:
                raise RefusedError('it has no `command`; give one like ["program", "argument"]')
            own = _checked(options)
            if "name" in own:
                raise RefusedError("it has a name already; leave the option `name` out")
        self._jobs[name] = WorkflowJob(argv, own)

    def __repr__(self) -> str:
        return f"<Workflow of {len(self._jobs):,} jobs>"


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    for word in options.keys() & _MEANT_OPTIONS.keys():
        raise RefusedError(f"{word!r} is not an option here; did you mean {_MEANT_OPTIONS[word]}?")
    found = given(options, WorkflowOptions)
    if isinstance(found.get("items"), Iterator):  # they are read at every submission
        found["items"] = list(found["items"])
    return found


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise RefusedError(f"{name!r:.60} cannot name a job; give a word, and then the command")
    if _LIKE_AN_ID.fullmatch(name):
        raise RefusedError(f"the name {name!r:.60} looks like a job's id; put a letter in it")
    if _PUNCTUATED.search(name):
        raise RefusedError(
            f"the name {name!r:.60} cannot stand in a dependency; "
            "write it without : , / [ ] and without spaces around it"
        )
