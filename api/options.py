"""The options of jobs and instances. None always means that an option was not given.

Each job option is declared here, once: a keyword and its static type, and an `Option` with its
flags, its type of value, the field of the spec that it sets, and its help. The command line,
`#NESTOR` lines, workflow files and the checking of keywords all follow from that. The class in
which an option stands decides which verbs and methods take it.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, TypedDict

from nestor.api._values.option_types import (
    AMOUNTS,
    COUNT,
    DURATION,
    FILE,
    MOMENT,
    NUMBER,
    OPEN_MODE,
    PLUGIN,
    PROPERTIES,
    RATES,
    SIZE,
    SWITCH,
    WARNING,
    WIDTHS,
    Option,
    ValueType,
)
from nestor.protocol.errors import RefusedError

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    import networkx


class Handle(Protocol):
    """A `Job` or an `AsyncJob`."""

    @property
    def id(self) -> str: ...
    @property
    def uri(self) -> str: ...


Word = str | bytes | int | float | os.PathLike[str]
Command = Sequence[Word]
FilePath = str | os.PathLike[str]
JobRef = str | int | Handle
Amount = int | str
Amounts = Mapping[str, Amount] | Sequence[str]


class ShapeOptions(TypedDict, total=False):
    """What one run asks for. `grow` and `shrink` take these too."""

    nodes: Annotated[
        int | str | None,
        Option("-N --nodes", COUNT, "nodes", "Nodes. Alone: whole ones, a task each."),
    ]
    tasks: Annotated[
        int | str | None, Option("-n --tasks", COUNT, "tasks", "Tasks (processes). Default: 1.")
    ]
    tasks_per_node: Annotated[
        int | str | None,
        Option("--tasks-per-node", COUNT, "tasks_per_node", "The most tasks on one node."),
    ]
    cores_per_task: Annotated[
        int | str | None,
        Option("-c --cores-per-task", COUNT, "cores_per_task", "Cores a task. Default: 1."),
    ]
    gpus_per_task: Annotated[
        float | str | None,
        Option("-g --gpus-per-task", NUMBER, "gpus_per_task", "GPUs a task, or a fraction."),
    ]
    gpus_per_node: Annotated[
        int | str | None,
        Option("--gpus-per-node", COUNT, "gpus_per_node", "GPUs that a node's tasks share."),
    ]
    mem: Annotated[
        Amount | None, Option("--mem", SIZE, "memory_per_node", "Memory a node, such as 4G.")
    ]
    mem_per_task: Annotated[
        Amount | None, Option("--mem-per-task", SIZE, "memory_per_task", "Memory a task.")
    ]
    io: Annotated[
        Amount | Amounts | None, Option("--io", RATES, "io", "The job's file system bandwidth.")
    ]
    resources: Annotated[
        Amounts | None,
        Option(
            "-r --resource",
            AMOUNTS,
            "pools",
            "Any pool: a task's share of one on the node, else the job's.",
        ),
    ]
    exclusive: Annotated[
        bool | None,
        Option("--exclusive", SWITCH, "exclusive", "Whole nodes, with their GPUs and pools."),
    ]
    requires: Annotated[
        str | Sequence[str] | None,
        Option("--requires", PROPERTIES, "requires", "Of each node; ^NAME forbids."),
    ]


class Changes(ShapeOptions, total=False):
    """What `update` and `retry` can change. The leader allows the fields in `spec.AMENDABLE`."""

    time_limit: Annotated[
        "float | str | timedelta | None",
        Option("-t --time-limit", DURATION, "time_limit", "90s, 1.5h, 1:30:00, 2-12, or minutes."),
    ]
    priority: Annotated[
        int | str | None, Option("--priority", COUNT, "priority", "Higher goes first. Default: 0.")
    ]
    deadline: Annotated[
        "float | str | datetime | None",
        Option("--deadline", MOMENT, "deadline", "When it should end, for the edf scheduler."),
    ]
    retries: Annotated[
        int | None, Option("--retries", COUNT, "retries", "Reruns after a failure or a timeout.")
    ]
    max_running: Annotated[
        int | None,
        Option("--max-running", COUNT, "max_running", "The most elements that run at once."),
    ]


class RunOptions(Changes, total=False):
    """What any job takes, but keeps once it is submitted."""

    once: Annotated[
        bool | None,
        Option("--once", SWITCH, "once", "Reserve it all but start one process, as for mpirun."),
    ]
    dependency: Annotated[
        JobRef | Sequence[JobRef] | None,
        Option(
            "-d --dependency",
            ValueType("list", "KIND:ID"),
            None,
            "KIND is afterok, afterany, afternotok, afterstart or aftercorr.",
        ),
    ]
    begin: Annotated[
        "float | str | datetime | None",
        Option("--begin", MOMENT, "begin", "Start no earlier: +10m, 18:00 or an ISO date."),
    ]
    signal: Annotated[
        str | None, Option("--signal", WARNING, "warning", "Warn before the end, such as USR1@60s.")
    ]
    preemptible: Annotated[
        bool | None,
        Option("--preemptible", SWITCH, "preemptible", "A job of higher priority may evict it."),
    ]
    hold: Annotated[bool | None, Option("--hold", SWITCH, "held", "Wait for `nestor release`.")]
    name: Annotated[
        str | None,
        Option("--name", ValueType("text", "NAME"), None, "A name to show and to filter by."),
    ]
    key: Annotated[
        str | None,
        Option(
            "--key",
            ValueType("text", "KEY"),
            None,
            "An identity: submitting it again gives the same job.",
        ),
    ]
    env: Annotated[
        Mapping[str, Word | None] | Sequence[str] | None,
        Option(
            "--env", ValueType("list", "RULE"), None, "NAME=VALUE sets, GLOB keeps, -GLOB drops."
        ),
    ]
    cwd: Annotated[
        FilePath | None,
        Option("--cwd", ValueType("text", "DIR"), None, "Where tasks start. Default: here."),
    ]
    input: Annotated[FilePath | None, Option("--input", FILE, "input", "Standard input.")]
    output: Annotated[
        FilePath | None,
        Option("-o --output", FILE, "output", "Standard output. Default: kept for `logs`."),
    ]
    error: Annotated[FilePath | None, Option("-e --error", FILE, "error", "Standard error.")]
    open_mode: Annotated[
        Literal["truncate", "append"] | None,
        Option(
            "--open-mode",
            OPEN_MODE,
            "append",
            "Whether -o and -e replace their files, which is the default, or add to them.",
        ),
    ]
    capture_script: Annotated[
        bool | None,
        Option("--capture-script", SWITCH, None, "Run the script as it is now, even if edited."),
    ]


class JobOptions(RunOptions, total=False):
    """Those that make a job an array come on top."""

    array: Annotated[
        str | range | int | None,
        Option(
            "--array",
            ValueType("word", "RANGE"),
            None,
            "An element an index: 1-1000[:STEP][%MAX_RUNNING].",
        ),
    ]
    each_line: Annotated[
        FilePath | None,
        Option("--each-line", FILE, None, "An element a line, as {item}; - reads stdin."),
    ]
    each_row: Annotated[
        FilePath | None,
        Option(
            "--each-row",
            ValueType("text", "CSV"),
            None,
            "An element a row, with each {column} of the header.",
        ),
    ]
    each_command: Annotated[
        FilePath | None, Option("--commands", FILE, None, "An element a line, which bash runs.")
    ]
    items: Iterable[Word] | Iterable[Mapping[str, Word]] | None
    max_failures: Annotated[
        int | None,
        Option("--max-failures", COUNT, "max_failures", "Give up the array after N failures."),
    ]
    fan_out: Annotated[
        str | int | Sequence[int] | None,
        Option("--fan-out", WIDTHS, "fan_out", "Spread the array over a tree of children: 4x2."),
    ]


class WorkflowOptions(JobOptions, total=False):
    estimate: Annotated[
        "float | str | timedelta | None", Option("", DURATION, None, "Only ranks the job.")
    ]


class WorkerOptions(TypedDict, total=False):
    """What each worker of an `Executor` asks for."""

    cores_per_task: int | None
    gpus_per_task: float | None
    mem: Amount | None
    io: Amount | Amounts | None
    resources: Amounts | None
    exclusive: bool | None
    requires: str | Sequence[str] | None
    time_limit: "float | str | timedelta | None"
    priority: int | None
    preemptible: bool | None
    name: str | None
    env: Mapping[str, Word | None] | Sequence[str] | None
    cwd: FilePath | None


class InstanceOptions(TypedDict, total=False):
    """What roots and children have in common."""

    scheduler: Annotated[
        str | None, Option("--scheduler", PLUGIN, None, "Who goes next: NAME[:key=value,…].")
    ]
    placement: Annotated[str | None, Option("--placement", PLUGIN, None, "Where it goes.")]
    predictor: Annotated[str | None, Option("--predictor", PLUGIN, None, "How long it will take.")]
    keep_alive: bool | None
    ignore_failures: Annotated[
        bool | None,
        Option("--ignore-failures", SWITCH, None, "Exit with 0 even if jobs fail or time out."),
    ]


class ChildOptions(JobOptions, InstanceOptions, total=False):
    elastic: Annotated[
        str | tuple[int, int] | None,
        Option(
            "--elastic",
            ValueType("word", "MIN:MAX"),
            None,
            "Resize with the work: nodes if -N, else tasks.",
        ),
    ]


class StartOptions(InstanceOptions, total=False):
    state_dir: FilePath | None
    cores: int | None
    machine: "FilePath | networkx.DiGraph[str] | None"
    resources: Amounts | None
    io: Amount | None
    time_limit: "float | str | timedelta | None"
    stop_before: "float | str | timedelta | None"
    hosts: str | Sequence[str] | None
    listen: bool | None
    interface: str | None
    emulate: bool | None
    nodes: int | None
    fan_out: int | None
    lease: float | str | None
    grace: float | str | None
    resume: bool | None


def given(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The options that have a value, which must all be keys of the TypedDict `known`."""
    values = {name: value for name, value in options.items() if value is not None}
    for name in values.keys() - known.__annotations__.keys():
        from difflib import get_close_matches

        longer = [each for each in known.__annotations__ if each.startswith(f"{name}_")]
        close = longer or get_close_matches(name, known.__annotations__, 1)
        hint = f"did you mean {close[0]}?" if close else "leave it out"
        raise RefusedError(f"{name!r} is not an option here; {hint}")
    return values


def id_of(job: JobRef) -> str:
    return str(getattr(job, "id", job))
