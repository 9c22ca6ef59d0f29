"""What Nestor needs to know of the system that gave it nodes.

A variable that Nestor does not need must never stop it. So nothing is read until it is asked for,
and only two things can be refused: the list of hosts, and the place of a rank in its step.
"""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeVar

from nestor.protocol import limits
from nestor.protocol.environment import is_step_variable
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import match_hosts
from nestor.protocol.formats.input_files import naming
from nestor.protocol.notices import warn
from nestor.resources.discovery import unbound_cores
from nestor.resources.graph import Vertex

QUERY_TIMEOUT_SECONDS = 10

T = TypeVar("T")


class Host(NamedTuple):
    """A node and the allocation's share of it. None where the system does not say."""

    name: str
    cpus: int | None = None  # as the system counts them: cores, threads or slots
    gpus: int | None = None
    memory: int | None = None  # bytes


class Step(NamedTuple):
    """The place of a process that is one of several ranks, as in `srun nestor start`."""

    id: str  # the same in each rank, and in no other step
    rank: int
    local_rank: int  # among the ranks on its host
    hosts: list[Host]


class Site(ABC):
    """An allocation. A subclass reads one system's variables and knows its launcher."""

    name: ClassVar[str]

    def __init__(self, environ: Mapping[str, str], job_id: str | None) -> None:
        self.environ = dict(environ)
        self.job_id = job_id

    @cached_property
    def hosts(self) -> list[Host]:
        if not (hosts := self._read_hosts()):
            raise RefusedError(f"the {self.name} allocation lists no hosts; name them with --hosts")
        return hosts

    @abstractmethod
    def _read_hosts(self) -> list[Host]: ...

    def step(self) -> Step | None:
        return None

    @property
    def step_id(self) -> str | None:
        step = self.step()
        return step.id if step else None

    def _needed_count(self, variable: str, most: int) -> int:
        with naming(variable):
            return parse_count(self.environ.get(variable) or "0", most, least=0)

    def _optional(self, variable: str, parse: Callable[[str], T], instead: str) -> T | None:
        """A value that Nestor can do without. One that makes no sense counts as unset."""
        if not (text := self.environ.get(variable)):
            return None
        try:
            return parse(text)
        except RefusedError:
            del self.environ[variable]
            warn(f"{variable}={text!r:.60} is not understood, so {instead}; correct or unset it")
            return None

    def end_time(self) -> float | None:
        """Unix seconds; None if there is no limit, or the system does not answer in time."""
        return None

    def own_host(self, hostname: str) -> Host | None:
        """The host that this process runs on; None on a login or launch node."""
        hosts = {host.name: host for host in self.hosts}
        return hosts.get(match_hosts([hostname], hosts).get(hostname, ""))

    @abstractmethod
    def launch_commands(self, hosts: list[Host], argv: list[str]) -> list[list[str]]:
        """Commands that together run `argv` once on each host, with all of its share.

        The word `{host}` becomes the host's name, or empty where a command covers many hosts. Some
        launchers pass on neither the directory nor the environment, so give absolute paths.
        """

    def launch_environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The environment in which to run those commands."""
        return dict(environ)


def limit_node(vertex: Vertex, host: Host) -> Vertex:
    """A discovered node, cut down to the allocation's share of it."""
    cores, pools = vertex.cores, dict(vertex.pools)
    threads = sum(len(core.cpus) or 1 for core in cores)
    if host.cpus is not None and not len(cores) <= host.cpus <= threads:
        # The site has not confined us to its count, so nothing says which CPUs are ours. Were
        # each job on a shared node to bind to the first few, they would all crowd onto those.
        cores = unbound_cores(host.cpus)
    if host.memory is not None:
        pools["memory"] = min(host.memory, pools.get("memory", host.memory))
    return replace(vertex, pools=pools, cores=cores, gpus=vertex.gpus[: host.gpus])


def for_host(argv: list[str], name: str) -> list[str]:
    return [name if word == "{host}" else word for word in argv]


def without_step_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in environ if not is_step_variable(os.fsencode(name))}


def sum_slots(slots: Iterable[tuple[str, int]]) -> list[Host]:
    """One host for each name, in order of appearance."""
    cpus: dict[str, int] = {}
    for name, count in slots:
        cpus[name] = min(cpus.get(name, 0) + count, limits.CORES_PER_NODE)
    return [Host(name, count) for name, count in cpus.items()]


def parse_count(text: str, most: int = limits.CORES_PER_NODE, *, least: int = 1) -> int:
    if not (text.isdecimal() and len(text) < 19 and least <= int(text) <= most):
        raise RefusedError(
            f"{text!r:.40} is not a count from {least} to {most}; leave it as the system set it"
        )
    return int(text)


def query(command: list[str], environ: Mapping[str, str]) -> str:
    """What one of the system's own commands prints; nothing if it is absent, fails or hangs."""
    try:
        return subprocess.check_output(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=QUERY_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
