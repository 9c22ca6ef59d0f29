"""Starting one process, with nothing in between and nothing inherited by accident."""

import errno
import os
import signal
from collections.abc import Sequence

from nestor.protocol.orders import Variables

# Python ignores these, and an ignored signal stays ignored across exec.
_IGNORED = tuple(s for s in signal.valid_signals() if signal.getsignal(s) == signal.SIG_IGN)
_NOT_FOUND, _CANNOT_RUN = 127, 126


class SpawnError(Exception):
    def __init__(self, reason: str, exit_code: int = _CANNOT_RUN) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


class Spawner:
    """posix_spawn cannot set a directory or CPUs, so the launcher takes them on just before."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._own_cpus = tuple(os.sched_getaffinity(0))
        self._cpus = self._own_cpus
        self._search_path: bytes | None = None

    def enter(self, directory: bytes) -> None:
        try:
            os.chdir(directory)
        except OSError as error:
            raise self.failure("enter the directory", directory, error) from None

    def spawn(
        self,
        argv: Sequence[bytes],
        environment: Variables,
        descriptors: Sequence[int],
        cpus: tuple[int, ...],
    ) -> int:
        """Start a process in a session of its own; `descriptors` become its 0, 1, 2 and so on."""
        search_path = environment.get(b"PATH", b"/usr/local/bin:/usr/bin:/bin")
        if search_path != self._search_path:
            os.putenv(b"PATH", search_path)  # posix_spawnp searches ours, not the task's
            self._search_path = search_path
        try:
            self._bind(cpus or self._own_cpus)
            return os.posix_spawnp(
                argv[0],
                argv,  # type: ignore[arg-type]
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(descriptors)],
                setsid=True,
                setsigdef=_IGNORED,
                setsigmask=(),
            )
        except ValueError as error:
            raise SpawnError(f"cannot run {os.fsdecode(argv[0])!r}: {error}") from None
        except OSError as error:
            failure = self.failure("run", argv[0], error)
            if error.errno == errno.ENOEXEC:
                failure = SpawnError(f"{failure}; a script needs a first line such as #!/bin/sh")
            elif error.errno == errno.ENOENT:
                if os.path.isfile(argv[0]) and b"/" not in argv[0]:
                    failure = SpawnError(f"{failure}; put ./ before a file that is not on PATH")
                elif b" " in argv[0]:
                    failure = SpawnError(f"{failure}; to run a shell line, put `sh -c` before it")
                failure.exit_code = _NOT_FOUND
            raise failure from None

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
            raise self.failure("open", path, error) from None
        os.set_blocking(descriptor, True)
        return descriptor

    def failure(self, verb: str, path: bytes, error: OSError) -> SpawnError:
        return SpawnError(f"cannot {verb} {os.fsdecode(path)!r} on {self._node}: {error.strerror}")

    def _bind(self, cpus: tuple[int, ...]) -> None:
        if cpus != self._cpus:
            os.sched_setaffinity(0, cpus)
            self._cpus = cpus
