"""A submitter's variables, umask and limits, made true for this node and for each task."""

import math
import os
import resource

from nestor.protocol.orders import Variables
from nestor.protocol.process_state import (
    CHOSEN_THREADS,
    OPENMP_THREADS,
    THREAD_VARIABLES,
    UNKNOWN_RANKS,
    ProcessState,
    limit_number,
)
from nestor.protocol.wire import unpack

Limits = tuple[tuple[int, int], ...]  # a resource, and its soft limit


class Environment:
    def __init__(self, packed: bytes, node: str, uri: str) -> None:
        variables: Variables = unpack(packed)
        process = ProcessState.take_from(variables)
        for name in variables.keys() & {b"HOSTNAME", b"HOST"}:
            variables[name] = os.fsencode(os.uname().nodename)
        if not os.access(variables.get(b"XDG_RUNTIME_DIR", b""), os.W_OK):
            variables.pop(b"XDG_RUNTIME_DIR", None)  # it belonged to a login on another host
        variables |= {b"NESTOR_URI": os.fsencode(uri), b"NESTOR_NODE": os.fsencode(node)}
        self.variables = variables
        self.entries = as_entries(variables)
        self.umask = process.umask
        self.limits = _limits_to_change(process)
        self._mpirun_ranks = process.mpirun_ranks
        self._threads: dict[tuple[int, int], Variables] = {}

    def threads(self, cores: int, tasks: int) -> Variables:
        """The thread counts of a task with so many cores, in a job of so many tasks."""
        if (cores, tasks) not in self._threads:
            self._threads[cores, tasks] = self._choose_threads(cores, tasks)
        return self._threads[cores, tasks]

    def _choose_threads(self, cores: int, tasks: int) -> Variables:
        most = default = cores
        if self._mpirun_ranks == UNKNOWN_RANKS:
            # A count below the cores leaves room for ranks, and so was likely meant for each.
            most, default = cores - 1, 1
        elif self._mpirun_ranks > tasks:
            most = default = max(cores * tasks // self._mpirun_ranks, 1)
        chosen = {
            name: b"%d" % default
            for name in THREAD_VARIABLES
            if _thread_count(self.variables.get(name, b"")) > most
            or (name == OPENMP_THREADS and not self.variables.get(name))
        }
        listed = b" ".join(as_entries(chosen).values())
        return chosen | {CHOSEN_THREADS: listed} if chosen else {}


def as_entries(variables: Variables) -> Variables:
    """Each as `NAME=VALUE`, which is how a process gets it."""
    return {name: name + b"=" + value for name, value in variables.items()}


def _thread_count(value: bytes) -> int:
    """OpenMP takes a count for each level of nesting. Any other text is left to its library."""
    levels = [level.strip() for level in value.split(b",")]
    return math.prod(int(level) if level.isdigit() and len(level) < 10 else 0 for level in levels)


def _limits_to_change(process: ProcessState) -> Limits:
    changed = []
    for name, wanted in process.soft_limits:
        own, hard = resource.getrlimit(number := limit_number(name))
        if name == "MEMLOCK":  # a login node's small limit would break MPI on a fast network
            wanted = max(wanted, own, key=_magnitude)
        if (wanted := min(wanted, hard, key=_magnitude)) != own:
            changed.append((number, wanted))
    return tuple(changed)


def _magnitude(limit: int) -> float:
    return math.inf if limit < 0 else limit
