"""The processes that start brokers on other nodes: srun, ssh and their like."""

import contextlib
import signal
import subprocess
import time
from typing import IO

from nestor.broker.processes import die_with_parent
from nestor.protocol.errors import NestorError

_PATIENCE_SECONDS = 2.0


class SiteLaunchers:
    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def start(
        self,
        argv: list[str],
        environment: dict[str, str],
        *,
        output: IO[bytes] | None = None,
        tethered: bool = False,
    ) -> None:
        """The input of one that is `tethered` stays open for as long as this process lives."""
        try:
            process = subprocess.Popen(
                argv,
                env=environment,
                stdin=subprocess.PIPE if tethered else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            raise NestorError(f"cannot run {argv[0]}: {error.strerror}") from None
        self._processes.append(process)

    def send_signal(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)

    def reap(self) -> list[subprocess.Popen[bytes]]:
        """Forget those that have ended, and return the ones that failed."""
        ended = [process for process in self._processes if process.poll() is not None]
        for process in ended:
            self._processes.remove(process)
        return [process for process in ended if process.returncode]

    def wait(self, seconds: float | None = None) -> None:
        deadline = None if seconds is None else time.monotonic() + seconds
        for process in self._processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline and max(deadline - time.monotonic(), 0))

    def end(self) -> None:
        """Once the leader has dismissed the followers, this is for those that did not hear."""
        self.wait(_PATIENCE_SECONDS)
        self.send_signal(signal.SIGTERM)
        self.wait(_PATIENCE_SECONDS)
