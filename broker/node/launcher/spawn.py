"""Starting one process, with nothing in between and nothing inherited by accident."""

import errno
import os
import resource
from collections.abc import Sequence

from nestor.broker.node import start_failures
from nestor.broker.node.launcher import posix_spawn
from nestor.broker.node.launcher.environment import Environment, as_entries
from nestor.broker.node.start_failures import CANNOT_RUN, NOT_FOUND
from nestor.protocol.orders import Variables

_DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"


class SpawnError(Exception):
    def __init__(self, reason: str, exit_code: int = CANNOT_RUN) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


class Spawner:
    """posix_spawn sets no directory, umask, CPUs or limits, so the launcher takes them on first."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._own_cpus = tuple(os.sched_getaffinity(0))
        self._cpus = self._own_cpus
        self._search_path: bytes | None = None
        os.umask(own_umask := os.umask(0))
        self._own_umask = own_umask

    def enter(self, directory: bytes, umask: int | None, *, make: bool = False) -> None:
        os.umask(self._own_umask if umask is None else umask)
        try:
            if make:
                os.makedirs(directory, exist_ok=True)
            os.chdir(directory)
        except OSError as error:
            raise self.failure("enter the directory", directory, error) from None

    def spawn(
        self,
        argv: Sequence[bytes],
        environment: Environment,
        variables: Variables,
        descriptors: tuple[int, ...],
        cpus: tuple[int, ...],
    ) -> int:
        """Start a process in a session of its own; `descriptors` become its 0, 1, 2 and so on.

        `variables` go on top of the environment's.
        """
        path = search_path(environment, variables)
        if path != self._search_path:
            os.putenv(b"PATH", path)  # posix_spawnp searches ours, not the task's
            self._search_path = path
        entries = (environment.entries | as_entries(variables)).values()
        streams = posix_spawn.redirection(descriptors)
        own_limits = []
        try:
            self._bind(cpus or self._own_cpus)
            for number, soft in environment.limits:
                own_limits.append((number, own := resource.getrlimit(number)))
                resource.setrlimit(number, (soft, own[1]))
            return posix_spawn.spawn(argv, entries, streams)
        except OSError as error:
            failure = error
        finally:
            for number, own in own_limits:
                resource.setrlimit(number, own)
        cause = start_failures.explain(argv[0], path, failure)
        exit_code = NOT_FOUND if failure.errno == errno.ENOENT else CANNOT_RUN
        raise SpawnError(f"cannot run {os.fsdecode(argv[0])!r} on {self._node}: {cause}", exit_code)

    def unbind(self) -> None:
        """Called before the launcher sleeps, so that it does not wake behind a busy task."""
        self._bind(self._own_cpus)

    def open(self, path: bytes, flags: int) -> int:
        try:
            if flags & os.O_CREAT and (directory := os.path.dirname(path)):
                os.makedirs(directory, exist_ok=True)
            # Without O_NONBLOCK, a named pipe with no other end would stop the launcher.
            descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
        except OSError as error:
            raise self.failure("open", os.path.abspath(path), error) from None
        os.set_blocking(descriptor, True)
        return descriptor

    def failure(self, verb: str, path: bytes, error: OSError) -> SpawnError:
        return SpawnError(f"cannot {verb} {os.fsdecode(path)!r} on {self._node}: {error.strerror}")

    def _bind(self, cpus: tuple[int, ...]) -> None:
        if cpus != self._cpus:
            os.sched_setaffinity(0, cpus)
            self._cpus = cpus


def search_path(environment: Environment, variables: Variables) -> bytes:
    return variables.get(b"PATH", environment.variables.get(b"PATH", _DEFAULT_PATH))
