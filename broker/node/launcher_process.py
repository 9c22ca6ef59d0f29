"""One life of a launcher, as its broker sees it: orders go in, and reports come out."""

import asyncio
import contextlib
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from nestor.broker.node.launcher.settings import LauncherSettings
from nestor.broker.processes import (
    EXIT_SECONDS,
    ProcessTree,
    describe_exit,
    kill_adopted,
    send_signal,
)
from nestor.protocol.orders import ORDERS, REPORTS, Order, Report
from nestor.protocol.wire import FrameReader, frame, pack

_START_SECONDS = 30.0  # Python may be slow to start when every node reads it from one file server


class Exit(NamedTuple):
    description: str
    stuck: list[int]  # the processes that SIGKILL has not ended


class LauncherProcess:
    def __init__(self, settings: LauncherSettings) -> None:
        self.is_hung = False
        self._heartbeat_seconds = settings.heartbeat_seconds
        self._silent_seconds = -_START_SECONDS
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nestor.broker.node.launcher", pack(settings).hex()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        self.pid = self._process.pid

    async def connect(self) -> None:
        self._reader, self._writer = await asyncio.open_connection(sock=self._socket)

    def send(self, batch: list[Order]) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(ORDERS.pack(batch)))

    async def listen(self, receive: Callable[[list[Report]], None], hung_seconds: float) -> None:
        """Pass its reports on until it dies, is disconnected, or is silent for `hung_seconds`."""
        watch = asyncio.create_task(self._kill_when_silent(hung_seconds))
        frames = FrameReader()
        try:
            with contextlib.suppress(ConnectionError):
                while data := await self._reader.read(2**18):
                    self._silent_seconds = 0.0
                    for payload in frames.feed(data):
                        if reports := REPORTS.unpack(payload):  # a heartbeat has none
                            receive(reports)
        finally:
            watch.cancel()
            self.disconnect()

    def disconnect(self) -> None:
        """Make `listen` return, even if the launcher neither reads nor dies."""
        self._writer.transport.abort()

    def kill(self) -> None:
        """Kill its tasks too, since we do not adopt them while it is stuck in the kernel."""
        send_signal(ProcessTree().with_descendants([self.pid]), signal.SIGKILL)
        self.disconnect()

    def reap(self, patience_seconds: float) -> Exit:
        """Kill it and all that it leaves. This blocks while any of them is slow to end."""
        self._process.kill()
        try:
            description = describe_exit(self._process.wait(EXIT_SECONDS))
        except subprocess.TimeoutExpired:
            description = "it was sent SIGKILL, but has not ended"
        return Exit(description, kill_adopted(patience_seconds))

    async def _kill_when_silent(self, hung_seconds: float) -> None:
        while self._silent_seconds < hung_seconds:
            await asyncio.sleep(self._heartbeat_seconds)
            # Not the time that has passed: while we were stalled, its silence proves nothing.
            self._silent_seconds += self._heartbeat_seconds
        self.is_hung = True
        self.kill()
