"""The values that each option and argument can take, for completion. No verb imports this."""

import os
import signal
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, get_args

import click

from nestor.api import Client, connect
from nestor.api._requests.glance import Glance, JobGlance
from nestor.protocol.spec import DependencyKind
from nestor.protocol.states import (
    ACTIVE,
    CANCELLED,
    COMPLETED,
    FAILED,
    PENDING,
    RUNNING,
    STATES,
    TIMEOUT,
)

Words = dict[str, str]  # with their descriptions
Candidates = Words | Literal["files", "folders", "commands"]

_JOBS_OF_A_KIND = 200
_STATES_FOR = {
    **dict.fromkeys(("cancel", "update", "hold", "release"), ACTIVE),
    **dict.fromkeys(("signal", "grow", "shrink"), (RUNNING,)),
    "retry": (FAILED, TIMEOUT, CANCELLED),
    "purge": (COMPLETED, FAILED, TIMEOUT, CANCELLED),
}
_PLUGIN_KINDS = ("scheduler", "placement", "predictor")


class Cursor(NamedTuple):
    """Where in a command line the word to complete stands."""

    verb: str
    arguments: int  # before this word
    typed: str
    uri: str | None
    path: str | None

    def client(self, below: str = "") -> Client:
        path = "/".join(filter(None, [self.path, below]))
        return connect(self.uri and os.path.expanduser(self.uri), path=path)


def candidates_for(parameter: click.Parameter, cursor: Cursor) -> Candidates:
    if isinstance(parameter.type, click.Choice):
        return dict.fromkeys(map(str, parameter.type.choices), "")
    # An option goes by its flag, and an argument by its name in the verb's function.
    key = max(parameter.opts, key=len)
    if finder := _FINDERS.get(f"{cursor.verb} {key}") or _FINDERS.get(key):
        return finder(cursor)
    if parameter.metavar in ("DIR", "[DIR]", "URI|STATE_DIR") or key == "state_dir":
        return "folders"
    is_file = parameter.metavar in ("FILE", "CSV", "TRACE") or isinstance(
        parameter.type, click.Path
    )
    return "files" if is_file else {}


def _listed(cursor: Cursor) -> Iterator[JobGlance]:
    """The jobs of the instance, or of the child that `12/` at the word's start names."""
    below = cursor.typed.rpartition("/")[0]
    with cursor.client(below) as client:
        glance: Glance = client.glance(_JOBS_OF_A_KIND)
    for job in *glance.running, *glance.queue, *glance.ended:
        job.id = f"{below}/{job.id}".lstrip("/")
        yield job


def _jobs(cursor: Cursor) -> Words:
    states = _STATES_FOR.get(cursor.verb, STATES)
    return {
        job.id: f"{job.state}: {job.name}"
        for job in _listed(cursor)
        if job.state in states or any((job.counts or {}).get(state) for state in states)
    }


def _children(cursor: Cursor) -> Words:
    started = (job for job in _listed(cursor._replace(path=None)) if job.state != PENDING)
    return {job.id: f"{job.state}: {job.name}" for job in started if job.is_child}


def _names(cursor: Cursor) -> Words:
    return {job.name: "" for job in _listed(cursor._replace(typed=""))}


def _dependencies(cursor: Cursor) -> Words:
    done, comma, clause = cursor.typed.rpartition(",")
    head, colon, _ = clause.rpartition(":")
    if not colon:
        return {f"{done}{comma}{kind}:": "" for kind in get_args(DependencyKind)}
    jobs = _jobs(cursor._replace(typed=""))
    return {f"{done}{comma}{head}:{job}": about for job, about in jobs.items()}


def _states(cursor: Cursor) -> Words:
    done, comma, _ = cursor.typed.rpartition(",")
    return {f"{done}{comma}{state}": "" for state in STATES if state not in done.split(",")}


def _nodes(cursor: Cursor) -> Words:
    with cursor.client() as client:
        info = client.info()
    if cursor.verb == "undrain":
        return dict(info["drained"])
    return {node: "" for node in info["nodes"] if node not in info["drained"]}


def _plugins(kind: str) -> Callable[[Cursor], Candidates]:
    def find(cursor: Cursor) -> Candidates:
        from nestor.scheduler_plugins.registry import available

        names = available()[kind]
        if (cursor.verb, kind) == ("simulate", "predictor"):
            names["exact"] = "Knows each job's run time."
        return names if any(name.startswith(cursor.typed) for name in names) else "files"

    return find


def _signals(cursor: Cursor) -> Words:
    prefix = "SIG" if cursor.typed.startswith("SIG") else ""
    return {prefix + each.name.removeprefix("SIG"): "" for each in signal.Signals}


_FINDERS: dict[str, Callable[[Cursor], Candidates]] = {
    "job": _jobs,
    "jobs": _jobs,
    "nodes": _nodes,
    "command": lambda cursor: "files" if cursor.arguments else "commands",
    "signal number": _signals,
    "scheduler set plugin": _plugins("scheduler"),
    "--in": _children,
    "--state": _states,
    "--dependency": _dependencies,
    **{f"--{kind}": _plugins(kind) for kind in _PLUGIN_KINDS},
    **{f"{verb} --name": _names for verb in ("status", *_STATES_FOR)},
}
