"""Reading output that a task wrote to a file of the user's, by its launcher's notes."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from nestor.api._transport.waiters import Waiter
from nestor.storage.output.output_files import KEPT_BYTES, Closed, reading

_PIECE_BYTES = 2**20


class UnreadableError(Exception):
    """Why a file does not give an attempt's output."""


@dataclass(slots=True)
class LogFile:
    path: bytes
    closed: Closed | None = None  # None while the attempt runs, and if it was lost
    read_bytes: int = 0

    async def read(
        self,
        waiter: Waiter,
        last_bytes: int | None,
        end_saved_later: Callable[[bytes], Awaitable[bytes | None]],
    ) -> AsyncIterator[bytes | str]:
        """What has not been read yet. Text is a notice.

        `end_saved_later` gives what the next attempt that opened a path found there, if any did.
        """
        name, kept = os.fsdecode(self.path), self.closed and self.closed.end
        if self.closed and last_bytes and (kept or not self.closed.size_bytes):
            yield self.closed.end
            return
        try:
            if not self.closed and (kept := await end_saved_later(self.path)) is not None:
                raise UnreadableError("holds a later attempt's output")
            has_more = True
            while has_more:
                data, has_more = await waiter.offload(partial(self._read_piece, last_bytes))
                yield data
        except UnreadableError as error:
            if self.read_bytes:
                return  # it was being followed, and the next attempt has begun
            kept = kept or await end_saved_later(self.path)
            if self.closed and len(kept or b"") == self.closed.size_bytes:
                pass  # all of it was kept
            elif not kept:
                yield f"its output went to {name}, which {error}"
            elif len(kept) == KEPT_BYTES:
                yield f"{name} {error}; the last {len(kept):,} bytes of this attempt's were kept"
            self.read_bytes = len(kept or b"")
            yield kept or b""

    def _read_piece(self, last_bytes: int | None) -> tuple[bytes, bool]:
        try:
            with reading(self.path) as file:
                size_bytes = self.closed.size_bytes if self.closed else file.size_bytes
                # What was appended since does no harm.
                as_it_was = file._replace(size_bytes=size_bytes)
                if self.closed and as_it_was.checksum() != self.closed.checksum:
                    raise UnreadableError("has changed since")
                start = max(self.read_bytes, size_bytes - (last_bytes or size_bytes))
                data = os.pread(
                    file.descriptor, max(min(size_bytes - start, _PIECE_BYTES), 0), start
                )
        except OSError as error:
            raise UnreadableError(f"cannot be read here ({error.strerror})") from None
        self.read_bytes = start + len(data)
        return data, bool(data) and self.read_bytes < size_bytes
