"""The options of jobs and instances. None always means that an option was not given."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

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
    nodes: int | str | None
    tasks: int | str | None
    tasks_per_node: int | str | None
    cores_per_task: int | str | None
    gpus_per_task: float | str | None
    gpus_per_node: int | str | None
    mem: Amount | None
    mem_per_task: Amount | None
    io: Amount | Amounts | None
    resources: Amounts | None
    exclusive: bool | None
    requires: str | Sequence[str] | None


class Changes(ShapeOptions, total=False):
    """What `update` and `retry` can change."""

    time_limit: "float | str | timedelta | None"
    priority: int | str | None
    max_running: int | None
    retries: int | None
    deadline: "float | str | datetime | None"


class JobOptions(Changes, total=False):
    once: bool | None
    array: str | range | int | None
    each_line: FilePath | None
    each_row: FilePath | None
    each_command: FilePath | None
    items: Iterable[Word] | Iterable[Mapping[str, Word]] | None
    max_failures: int | None
    fan_out: str | int | Sequence[int] | None
    dependency: JobRef | Sequence[JobRef] | None
    begin: "float | str | datetime | None"
    signal: str | None
    preemptible: bool | None
    hold: bool | None
    name: str | None
    key: str | None
    env: Mapping[str, Word | None] | Sequence[str] | None
    cwd: FilePath | None
    input: FilePath | None
    output: FilePath | None
    error: FilePath | None
    open_mode: Literal["truncate", "append"] | None
    capture_script: bool | None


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

    scheduler: str | None
    placement: str | None
    predictor: str | None
    keep_alive: bool | None
    ignore_failures: bool | None


class ChildOptions(JobOptions, InstanceOptions, total=False):
    elastic: str | tuple[int, int] | None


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
        cure = f"did you mean {close[0]}?" if close else "leave it out"
        raise RefusedError(f"{name!r} is not an option here; {cure}")
    return values


def id_of(job: JobRef) -> str:
    return str(getattr(job, "id", job))
