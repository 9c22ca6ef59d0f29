"""The standard streams of a part's tasks."""

import fcntl
import os
from collections.abc import Callable
from functools import partial

from nestor.broker.node.poller import Outlet, Poller
from nestor.protocol.orders import Answer, Input, OutputBegan, Report
from nestor.storage.output.segments import FILE_NOTE, Chain, SegmentWriter

_READ_BYTES = 2**16
_MAX_PIPE_BYTES = 2**20


class Capture:
    """Moves what a part's tasks write from their pipes into a segment."""

    __slots__ = ("_attempt", "_chain", "_cut", "_pipes", "_poller", "_report", "_writer", "size")

    def __init__(
        self, attempt: int, poller: Poller, writer: SegmentWriter, report: Callable[[Report], None]
    ) -> None:
        self.size = 0
        self._attempt = attempt
        self._poller = poller
        self._writer = writer
        self._report = report
        self._pipes: list[tuple[int, int, int, int]] = []
        self._chain: Chain | None = None
        self._cut = False

    def open(self, rank: int, stream: int) -> int:
        """A pipe for a task to write to. We keep that end too, so no end of file ever wakes us."""
        reading, writing = os.pipe()
        fcntl.fcntl(reading, fcntl.F_SETFL, os.O_NONBLOCK)
        self._pipes.append((reading, writing, rank, stream))
        self._poller.watch(reading, partial(self._read, reading, rank, stream))
        return writing

    def note(self, packed: bytes) -> None:
        self._keep(0, FILE_NOTE, packed)

    def close(self) -> None:
        for reading, writing, rank, stream in self._pipes:
            os.close(writing)
            # Bounded, since a process that we could not trace may go on writing.
            for _ in range(_MAX_PIPE_BYTES // _READ_BYTES):
                if self._read(reading, rank, stream) < _READ_BYTES:
                    break
            self._poller.close(reading)

    def _read(self, descriptor: int, rank: int, stream: int) -> int:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return 0
        if data:
            self._keep(rank, stream, data)
        return len(data)

    def _keep(self, rank: int, stream: int, data: bytes) -> None:
        self.size += len(data)
        if self._cut:
            return
        try:
            chain = self._chain or self._writer.new_chain()
            chain.append(rank, stream, data)
        except OSError:
            self._cut = True  # readers see that there is less than `size`, and say so
            return
        if self._chain is None:
            self._chain = chain
            self._report(OutputBegan(self._attempt, chain.segment.name, chain.first))


class Feed:
    """Passes a client's input to a task, asking for more only when the task has taken it."""

    def __init__(self, poller: Poller, report: Callable[[Report], None]) -> None:
        self.task_end, writing = os.pipe()
        self._outlet: Outlet | None = Outlet(poller, writing, self._answer)
        self._report = report
        self._questions: list[int] = []
        self._last_piece: tuple[bytes, int] | None = None

    def write(self, order: Input) -> None:
        self._questions.append(order.question)
        is_repeat, self._last_piece = order.piece == self._last_piece, order.piece
        if self._outlet and order.data:
            self._outlet.write(b"" if is_repeat else order.data)
        else:
            self.close()

    def close(self) -> None:
        if self._outlet:
            self._outlet.close()
            self._outlet = None
        self._answer()

    def _answer(self) -> None:
        wants_more = self._outlet is not None and not self._outlet.broken
        while self._questions:
            self._report(Answer(self._questions.pop(), wants_more))
