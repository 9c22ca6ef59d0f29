"""What the supervisor's processes print goes through a pipe, so that its log can be bounded.

Threads do the writing: the supervisor must pass signals on even while the disk hangs.
"""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nestor.storage.broker_log import BrokerLog, prune

LINE_BYTES = 2000  # a longer one is split
FINISH_SECONDS = 1.0
PRUNE_SECONDS = 60.0


class LogPipe:
    """A pipe for processes to write to, whose lines go to `keep`."""

    def __init__(self, keep: Callable[[bytes], None]) -> None:
        reading, writing = os.pipe()
        self.inlet = os.fdopen(writing, "wb")
        self._last_line = "no message"
        self._thread = threading.Thread(target=self._read, args=(reading, keep), daemon=True)
        self._thread.start()

    def finish(self) -> str:
        """Wait briefly for the writers to end. Returns the last line that had words in it."""
        self.inlet.close()
        self._thread.join(FINISH_SECONDS)
        return self._last_line

    def _read(self, descriptor: int, keep: Callable[[bytes], None]) -> None:
        with open(descriptor, "rb") as pipe:
            while line := pipe.readline(LINE_BYTES):
                keep(line)
                # The traceback of an exception group is drawn in a frame.
                self._last_line = os.fsdecode(line).strip(" |+-\r\n") or self._last_line


def pipe_into(path: Path, node: str) -> LogPipe:
    log = BrokerLog(path, node)
    return LogPipe(lambda line: log.note("printed", os.fsdecode(line).rstrip()))


def keep_pruned(directory: Path) -> None:
    """Each node writes a file of its own, and nodes come and go."""

    def prune_for_ever() -> None:
        while True:
            prune(directory)
            time.sleep(PRUNE_SECONDS)

    threading.Thread(target=prune_for_ever, daemon=True).start()
