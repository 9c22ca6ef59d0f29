"""One life of a leader, as its supervisor sees it. leader/supervisor_link.py is the other end."""

import contextlib
import os
import socket
import subprocess
import sys

from nestor.broker.supervisor.log_pipes import LogPipe
from nestor.protocol import leader_channel
from nestor.protocol.leader_channel import CODEC, Message
from nestor.protocol.wire import FrameReader


class LeaderProcess:
    def __init__(self, listener: socket.socket, output: LogPipe) -> None:
        self._socket, theirs = socket.socketpair()
        self._frames = FrameReader()
        self.output = output
        with theirs, output.inlet as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nestor.broker.leader", str(listener.fileno())],
                # Or pydantic would search every installed package for plugins, which is slow.
                env=os.environ | {"PYDANTIC_DISABLE_PLUGINS": "__all__"},
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        self.pid = self._process.pid

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(leader_channel.encode(message))

    def receive(self) -> list[Message] | None:
        """None once it has died."""
        with contextlib.suppress(ConnectionError):
            if data := self._socket.recv(2**16):
                return [each for part in self._frames.feed(data) for each in CODEC.unpack(part)]
        return None

    def wait(self) -> int:
        status = self._process.wait()
        self._socket.close()
        return status
