"""The COMMAND of an instance, which its supervisor runs once, holding no resources."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO

from nestor.api._transport.dialing import ENDED_SUFFIX
from nestor.broker.node.captured_scripts import CapturedScripts
from nestor.broker.node.start_failures import CANNOT_RUN, NOT_FOUND, explain
from nestor.broker.processes import (
    LINEAGE,
    ProcessTree,
    command_lineage,
    die_with_parent,
    send_signal,
)
from nestor.protocol.settings import Settings

# What killed COMMAND may be about to reach us too, and then it was cut off rather than failed.
SUSPECT_SECONDS = 1.0
_SUSPECT = tuple(128 + n for n in (signal.SIGTERM, signal.SIGKILL, signal.SIGHUP, signal.SIGINT))
_TASK_VARIABLES = ("NESTOR_RANK", "NESTOR_LOCAL_RANK", "NESTOR_SIZE")


class Command:
    def __init__(self, settings: Settings, uri: str) -> None:
        self._grace_seconds = settings.grace_seconds
        self._environment = {**os.environ, "NESTOR_URI": uri, "NESTOR_COMMAND": "1"}
        for name in _TASK_VARIABLES:
            self._environment.pop(name, None)
        self._environment[LINEAGE.decode()] = command_lineage(settings.generation).decode()
        self._process: subprocess.Popen[bytes] | None = None
        self._script = settings.script
        self._scripts = CapturedScripts(os.fsencode(settings.state_dir))
        self._status: int | None = None
        self._due: float | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, argv: tuple[bytes, ...], cwd: bytes, output: BinaryIO | None) -> None:
        program = os.path.join(cwd, argv[0]) if self._script or b"/" in argv[0] else argv[0]
        try:
            first = self._scripts.place(self._script, program) if self._script else argv[0]
            self._process = subprocess.Popen(
                (first, *argv[1:]),
                cwd=cwd,
                env=self._environment,
                stdout=output,
                stderr=output,
                preexec_fn=die_with_parent,
            )
        except OSError as error:
            culprit, cause = error.filename, error.strerror
            if culprit != cwd:
                culprit, cause = argv[0], explain(program, os.environb.get(b"PATH", b""), error)
            print(f"nestor: cannot run {os.fsdecode(culprit)!r}: {cause}", file=sys.stderr)
            self._note(NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN)

    def poll(self) -> None:
        if self._process and self._status is None and (code := self._process.poll()) is not None:
            self._note(code if code >= 0 else 128 - code)

    def seconds_until_due(self) -> float | None:
        return None if self._due is None else max(self._due - time.monotonic(), 0)

    def take_status(self) -> int | None:
        """Its exit status, once, when that can be believed."""
        if self.seconds_until_due() != 0:
            return None
        self._due = None
        return self._status

    def end(self) -> None:
        """Called when the instance has ended. What survives this is killed by the supervisor."""
        self._scripts.release_all()
        if self._process is None or self._process.poll() is not None:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            # So that a `nestor wait` in it can say why it failed.
            self._process.wait(0.2)
            return
        everything = ProcessTree().with_descendants([self._process.pid])
        send_signal(everything, signal.SIGTERM)
        if os.isatty(0):
            send_signal([self._process.pid], signal.SIGHUP)  # an interactive shell ignores SIGTERM
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(self._grace_seconds)

    def _note(self, status: int) -> None:
        self._scripts.release_all()
        self._status = status
        self._due = time.monotonic() + (SUSPECT_SECONDS if status in _SUSPECT else 0)


def turn_away_clients(listener: socket.socket) -> None:
    """Tell COMMAND's clients that no leader will come, lest they wait for us while we wait for it.

    Other clients dial again and queue, and so see the instance end only when all of it has.
    """
    with contextlib.suppress(OSError):
        Path(listener.getsockname() + ENDED_SUFFIX).touch()
        listener.setblocking(False)
        for _ in range(socket.SOMAXCONN):
            listener.accept()[0].close()
