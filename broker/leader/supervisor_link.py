"""A leader's line to its supervisor. leader_process.py is the other end."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator

from nestor.broker.core.jobs import starting
from nestor.broker.leader.loop import Leader
from nestor.protocol import leader_channel
from nestor.protocol.leader_channel import CODEC, Begin, Message
from nestor.protocol.wire import FrameReader


class SupervisorLink:
    def __init__(
        self, begin: Begin, messages: AsyncIterator[Message], writer: asyncio.StreamWriter
    ) -> None:
        self.begin = begin
        self._messages = messages
        self._writer = writer
        self._pid = os.getppid()

    @classmethod
    async def open(cls) -> "SupervisorLink":
        """The line is the leader's standard input."""
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)))
        messages = _read_messages(reader)
        begin = await anext(messages)
        assert isinstance(begin, Begin)
        return cls(begin, messages, writer)

    @property
    def is_alive(self) -> bool:
        return os.getppid() == self._pid

    def serve(self, leader: Leader) -> None:
        leader.spawn(self._announce_pauses(leader))
        leader.spawn(self._obey(leader))

    def tell(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(leader_channel.encode(message))

    async def _obey(self, leader: Leader) -> None:
        async for message in self._messages:
            match message:
                case leader_channel.CommandEnded(status):
                    leader.lifecycle.command_ended(status)
                case leader_channel.Stop(reason, by_signal):
                    leader.lifecycle.stop(reason, by_signal=by_signal)
                case leader_channel.PassSignal(number):
                    for attempt in leader.state.attempts.values():
                        starting.signal(leader.state, attempt, number)
                    leader.wake()
        leader.lifecycle.stop("its supervisor died", by_signal=True)

    async def _announce_pauses(self, leader: Leader) -> None:
        while True:
            await leader.until(lambda: leader.journal.failure)
            self.tell(leader_channel.Notice(f"paused: {leader.journal.failure}"))
            await leader.until(lambda: not leader.journal.failure)


async def _read_messages(reader: asyncio.StreamReader) -> AsyncIterator[Message]:
    frames = FrameReader()
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(2**16):
            for payload in frames.feed(data):
                for message in CODEC.unpack(payload):
                    yield message
