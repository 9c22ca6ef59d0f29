"""What the launcher has to say for its node's log.

Its broker writes that, so that a disk that hangs cannot hold up a kill.
"""

import time

from nestor.protocol.orders import Launch
from nestor.storage.broker_log import Note


class Notes:
    def __init__(self, node: str) -> None:
        self.pending: list[Note] = []
        self.clock_offset = time.time() - time.monotonic()
        self._node = node

    def add(self, kind: str, detail: str, launch: Launch | None = None) -> None:
        job = None
        if launch:
            job, detail = launch.job_id, f"attempt {launch.number}: {detail}"
        at = time.monotonic() + self.clock_offset
        self.pending.append(
            Note(at, self._node, job, kind, detail.encode(errors="replace").decode())
        )

    def take(self) -> tuple[Note, ...]:
        notes, self.pending = self.pending, []
        return tuple(notes)
