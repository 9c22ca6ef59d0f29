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


class Place(NamedTuple):
    verb: str
    arguments: int  # before this word
    typed: str
    uri: str | None
    path: str | None

    def client(self, below: str = "") -> Client:
        path = "/".join(filter(None, [self.path, below]))
        return connect(self.uri and os.path.expanduser(self.uri), path=path)


def candidates_for(parameter: click.Parameter, place: Place) -> Candidates:
    if isinstance(parameter.type, click.Choice):
        return dict.fromkeys(map(str, parameter.type.choices), "")
    # An option goes by its flag, and an argument by its name in the verb's function.
    key = max(parameter.opts, key=len)
    if finder := _FINDERS.get(f"{place.verb} {key}") or _FINDERS.get(key):
        return finder(place)
    if parameter.metavar in ("DIR", "[DIR]", "URI|STATE_DIR") or key == "state_dir":
        return "folders"
    is_file = parameter.metavar in ("FILE", "CSV", "TRACE") or isinstance(
        parameter.type, click.Path
    )
    return "files" if is_file else {}


def _listed(place: Place) -> Iterator[JobGlance]:
    """The jobs of the instance, or of the child that `12/` at the word's start names."""
    below = place.typed.rpartition("/")[0]
    with place.client(below) as client:
        seen: Glance = client.glance(_JOBS_OF_A_KIND)
    for job in *seen.running, *seen.queue, *seen.ended:
        job.id = f"{below}/{job.id}".lstrip("/")
        yield job


def _jobs(place: Place) -> Words:
    states = _STATES_FOR.get(place.verb, STATES)
    return {
        job.id: f"{job.state}: {job.name}"
        for job in _listed(place)
        if job.state in states or any((job.counts or {}).get(state) for state in states)
    }


def _children(place: Place) -> Words:
    started = (job for job in _listed(place._replace(path=None)) if job.state != PENDING)
    return {job.id: f"{job.state}: {job.name}" for job in started if job.is_child}


def _names(place: Place) -> Words:
    return {job.name: "" for job in _listed(place._replace(typed=""))}


def _dependencies(place: Place) -> Words:
    done, comma, clause = place.typed.rpartition(",")
    head, colon, _ = clause.rpartition(":")
    if not colon:
        return {f"{done}{comma}{kind}:": "" for kind in get_args(DependencyKind)}
    jobs = _jobs(place._replace(typed=""))
    return {f"{done}{comma}{head}:{job}": about for job, about in jobs.items()}


def _states(place: Place) -> Words:
    done, comma, _ = place.typed.rpartition(",")
    return {f"{done}{comma}{state}": "" for state in STATES if state not in done.split(",")}


def _nodes(place: Place) -> Words:
    with place.client() as client:
        info = client.info()
    if place.verb == "undrain":
        return dict(info["drained"])
    return {node: "" for node in info["nodes"] if node not in info["drained"]}


def _plugins(kind: str) -> Callable[[Place], Candidates]:
    def find(place: Place) -> Candidates:
        from nestor.scheduler_plugins.registry import available

        names = available()[kind]
        if (place.verb, kind) == ("simulate", "predictor"):
            names["exact"] = "Knows each job's run time."
        return names if any(name.startswith(place.typed) for name in names) else "files"

    return find


def _signals(place: Place) -> Words:
    prefix = "SIG" if place.typed.startswith("SIG") else ""
    return {prefix + each.name.removeprefix("SIG"): "" for each in signal.Signals}


_FINDERS: dict[str, Callable[[Place], Candidates]] = {
    "job": _jobs,
    "jobs": _jobs,
    "nodes": _nodes,
    "command": lambda place: "files" if place.arguments else "commands",
    "signal number": _signals,
    "scheduler set plugin": _plugins("scheduler"),
    "--in": _children,
    "--state": _states,
    "--dependency": _dependencies,
    **{f"--{kind}": _plugins(kind) for kind in _PLUGIN_KINDS},
    **{f"{verb} --name": _names for verb in ("status", *_STATES_FOR)},
}
