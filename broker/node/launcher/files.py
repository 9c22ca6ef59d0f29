"""The files that stand in for the standard streams of a part's tasks."""

import os
from contextlib import suppress

from nestor.broker.node.launcher.spawn import Spawner
from nestor.broker.node.launcher.streams import Capture
from nestor.protocol.invocation import STDERR, STDOUT
from nestor.protocol.orders import Launch
from nestor.storage.output.output_files import FILE_NOTES, Closed, Opened, reading

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class Files:
    def __init__(self, launch: Launch, spawner: Spawner, capture: Capture) -> None:
        self._launch = launch
        self._spawner = spawner
        self._capture = capture
        self._written: dict[int, bytes] = {}  # by the tasks themselves

    def open(self, opened: list[int]) -> list[int | None]:
        """The descriptor of each stream that has one. All go into `opened`, to be closed."""
        assert self._launch.files
        paths = self._launch.files
        streams: list[int | None] = [None, None, None]
        if paths[0] is not None:
            opened.append(self._spawner.open(paths[0], os.O_RDONLY))
            streams[0] = opened[-1]
        for stream in (STDOUT, STDERR):
            if (path := paths[stream]) is None:
                continue
            if stream in self._launch.collected:
                # The leader writes it later. A bad path should not wait until then to show.
                opened.append(self._spawner.open(path, _WRITING))
            elif stream == STDERR and path == paths[STDOUT]:
                streams[stream] = streams[STDOUT]
            else:
                opened.append(self._replace(stream, os.path.join(self._launch.cwd, path)))
                streams[stream] = opened[-1]
        return streams

    def close(self, *, completed: bool) -> None:
        for stream, path in self._written.items():
            with suppress(OSError), reading(path) as file:
                end = b"" if completed else file.end()
                note = Closed(stream, file.size_bytes, file.checksum(), end)
                self._capture.note(FILE_NOTES.pack([note]))

    def _replace(self, stream: int, path: bytes) -> int:
        earlier_end = b""
        if self._launch.number > 1:  # the attempt before may have been lost with its launcher
            with suppress(OSError), reading(path) as file:
                earlier_end = file.end()
        descriptor = self._spawner.open(path, _WRITING | os.O_TRUNC)
        self._written[stream] = path
        self._capture.note(FILE_NOTES.pack([Opened(stream, path, earlier_end)]))
        return descriptor
