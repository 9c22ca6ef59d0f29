"""Keeps a call from running another version of an imported module than its client has.

A worker imports a module once, from the file as it is at that moment. So it can be behind its
client, which has reloaded the module since, or ahead, if the file was edited and not reloaded.
The client replaces its workers after a reload. With a cache, where a mistake would outlast the
program, the worker also checks each imported function whose code is part of a call's key.
"""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from importlib import import_module
from operator import attrgetter
from typing import Any

from nestor.api.executor.fingerprints import version_of
from nestor.api.executor.messages import Version
from nestor.protocol.errors import NestorError


class Reloads:
    """Notices that a module has been reloaded, or removed and imported again."""

    def __init__(self) -> None:
        self._specs: dict[str, object] = {}  # an import gives its module a new one
        self._newest: object = object()
        self._noticed_at = 0.0
        self.latest()

    def latest(self) -> float:
        """When the last one was noticed, on the monotonic clock; 0 if there has been none."""
        # Each import and reload moves its module to the end, so most calls look no further.
        try:
            newest = _spec(next(reversed(sys.modules.values())))
        except RuntimeError:  # another thread is importing
            newest = None
        if newest is None or newest is not self._newest:
            specs = {
                name: spec for name, each in sys.modules.copy().items() if (spec := _spec(each))
            }
            if any(self._specs.get(name, spec) is not spec for name, spec in specs.items()):
                self._noticed_at = time.monotonic()
            self._specs, self._newest = self._specs | specs, newest
        return self._noticed_at


def _spec(module: object) -> object:
    try:
        return object.__getattribute__(module, "__spec__")  # which leaves a lazy module unloaded
    except AttributeError:
        return None


def are_current(versions: Iterable[Version]) -> bool:
    """Whether the client's names still lead to these versions."""
    return all(version_of(_find(each, sys.modules.get(each.module))) == each for each in versions)


class Checker:
    """A worker's comparison of its own imports with the client's."""

    def __init__(self, client_started_at: float) -> None:
        self._client_started_at = client_started_at
        self._agreed: set[Version] = set()

    def objection(self, versions: Sequence[Version]) -> NestorError | None:
        if self._agreed.issuperset(versions):
            return None
        for version in map(Version._make, versions):
            if version not in self._agreed and not self._agrees(version):
                return NestorError(
                    f"{version.module}.{version.name} is not the same in the client as in the file "
                    "that workers import; reload the module, or run the program again"
                )
            self._agreed.add(version)
        return None

    def _agrees(self, theirs: Version) -> bool:
        if (ours := version_of(_find(theirs, import_module(theirs.module)))) is None:
            return False
        # One source can give two digests: under `python -O`, an import hook, or with a default
        # such as `os.getpid()`. It is one source if nobody has touched it while the client lived.
        return ours.digest == theirs.digest or (
            (ours.path, ours.line) == (theirs.path, theirs.line)
            and os.path.exists(ours.path)
            and os.path.getctime(ours.path) < self._client_started_at
        )


def _find(version: Version, module: object) -> Any:
    try:
        return attrgetter(version.name)(module)
    except AttributeError:
        return None


def process_start_time() -> float:
    """In Unix seconds."""
    with open("/proc/self/stat", "rb") as file:
        ticks_since_boot = int(file.read().rpartition(b")")[2].split()[19])
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted_at + ticks_since_boot / os.sysconf("SC_CLK_TCK")
