"""Keeps a frame of `nestor top` on the screen. A thread does the asking, so keys always work."""

import threading
import time
from collections.abc import Callable

from rich.text import Text

from nestor.api import Client
from nestor.api._requests.glance import Glance
from nestor.cli.terminal.dashboard import draw
from nestor.cli.terminal.screen import full_screen
from nestor.cli.terminal.throughput import Throughput
from nestor.protocol.formats.quantities import format_duration

_LATE_SECONDS = 3.0
_REST_FACTOR = 10  # so that a large instance spends at most a tenth of its time on answering
_LONGEST_REST_SECONDS = 5.0
_MOST_ROWS = 200


def watch(client: Client, interval_seconds: float) -> Glance | None:
    """The last glance once the instance has ended, or None if the user leaves."""
    with full_screen() as screen:
        poller = _Poller(client, interval_seconds, lambda: screen.size[1], screen.wake)
        poller.start()
        throughput, noted = Throughput(), None
        while True:
            glance = poller.latest
            if isinstance(glance, Exception):
                raise glance
            if glance and not glance.is_live:
                return glance
            if glance and glance is not noted:
                throughput.note(noted := glance)
            width, height = screen.size
            notice = poller.notice()
            lines = (
                draw(glance, throughput, width, height, notice)
                if glance
                else [Text(notice[:width])]
            )
            if lines[0].cell_len + len(hint := "q quits") + 2 <= width:
                lines[0].append(hint.rjust(width - lines[0].cell_len), "dim")
            screen.show(lines)
            if b"q" in screen.wait(_LATE_SECONDS / 2).lower():
                return None


class _Poller(threading.Thread):
    def __init__(
        self,
        client: Client,
        interval_seconds: float,
        rows: Callable[[], int],
        wake: Callable[[], None],
    ) -> None:
        super().__init__(daemon=True)
        self.latest: Glance | Exception | None = None
        self._client = client
        self._interval_seconds = interval_seconds
        self._rows = rows
        self._wake = wake
        self._asked_at: float | None = None

    def run(self) -> None:
        while True:
            asked_at = self._asked_at = time.monotonic()
            try:
                self.latest = self._client.glance(min(self._rows(), _MOST_ROWS))
            except Exception as error:  # raised in the main thread, which restores the terminal
                self.latest = error
            self._asked_at = None
            self._wake()
            if isinstance(self.latest, Exception) or not self.latest.is_live:
                return
            rest = min(_REST_FACTOR * (time.monotonic() - asked_at), _LONGEST_REST_SECONDS)
            time.sleep(max(self._interval_seconds, rest))

    def notice(self) -> str:
        silence = time.monotonic() - (self._asked_at or time.monotonic())
        if silence < _LATE_SECONDS:
            return ""
        return f"no answer from the leader for {format_duration(round(silence))}; still asking"
