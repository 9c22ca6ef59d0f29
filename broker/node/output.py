"""A broker's part in the output that its launcher writes: syncing it, and reading it back."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from nestor.protocol.orders import Answer, ReadOutput, Report
from nestor.storage.output.segments import read_pages
from nestor.storage.state_dir import sync_path

SYNC_SECONDS = 0.5


class NodeOutput:
    def __init__(self, directory: Path, report: Callable[[list[Report]], None]) -> None:
        self.directory = directory
        self._report = report
        self._unsynced: set[str] = set()
        self._written = asyncio.Event()
        self._reads: asyncio.Queue[ReadOutput] = asyncio.Queue()

    def sync_soon(self, segment: str) -> None:
        self._unsynced.add(segment)
        self._written.set()

    def sync_now(self) -> None:
        self._sync(self._unsynced)

    def read(self, order: ReadOutput) -> None:
        self._reads.put_nowait(order)

    async def keep_synced(self) -> None:
        while await self._written.wait():
            await asyncio.sleep(SYNC_SECONDS)
            self._written.clear()
            segments, self._unsynced = self._unsynced, set()
            await asyncio.to_thread(self._sync, segments)

    async def answer_reads(self) -> None:
        while order := await self._reads.get():
            try:
                pages = await asyncio.to_thread(
                    read_pages, self.directory, order.cursors, order.last_bytes
                )
            except (OSError, ValueError, OverflowError):
                pages = None
            self._report([Answer(order.question, pages)])

    def _sync(self, segments: set[str]) -> None:
        for name in [*segments, "."] if segments else ():
            with contextlib.suppress(OSError):  # readers notice what did not reach the disk
                sync_path(self.directory / name)
