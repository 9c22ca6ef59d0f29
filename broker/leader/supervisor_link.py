"""A leader's line to its supervisor. leader_process.py is the other end."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator

from nestor.broker.leader.leader import Leader
from nestor.protocol import leader_channel
from nestor.protocol.leader_channel import (
    CODEC,
    Begin,
    CommandEnded,
    Message,
    Notice,
    PassSignal,
    Stop,
    Stopping,
)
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
        leader.carry_out(Notice, self.tell)
        leader.carry_out(Stopping, self.tell)
        leader.spawn(self._obey(leader))

    def tell(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(leader_channel.encode(message))

    async def _obey(self, leader: Leader) -> None:
        async for message in self._messages:
            if isinstance(message, CommandEnded | Stop | PassSignal):
                leader.post(message)
        leader.post(Stop("its supervisor died", by_signal=True))


async def _read_messages(reader: asyncio.StreamReader) -> AsyncIterator[Message]:
    frames = FrameReader()
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(2**16):
            for payload in frames.feed(data):
                for message in CODEC.unpack(payload):
                    yield message
