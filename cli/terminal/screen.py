"""The whole terminal, taken over for a live view and restored however that ends."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

_FATAL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_DEFAULT_SIZE = (80, 24)


class Screen:
    def __init__(self, wakeups: int, wake: Callable[[], None]) -> None:
        self.wake = wake  # ends `wait` early, from any thread
        self._wakeups = wakeups  # a pipe, with the numbers of signals and a 0 for each `wake`
        console = Console(force_terminal=True, force_interactive=True)
        self._live = Live(console=console, screen=True, auto_refresh=False)
        self._keyboard = [sys.stdin.fileno()] if sys.stdin.isatty() else []
        self._undo = ExitStack()

    @property
    def size(self) -> tuple[int, int]:
        columns, lines = os.get_terminal_size(sys.stdout.fileno())
        return (columns, lines) if columns and lines else _DEFAULT_SIZE

    def show(self, lines: Sequence[Text]) -> None:
        self._live.console.size = self.size  # rich would prefer $COLUMNS, which misses a resize
        self._live.update(Text("\n", no_wrap=True).join(lines), refresh=True)

    def wait(self, seconds: float) -> bytes:
        """Until that time, `wake`, a resize or a key. Returns the keys."""
        ready, _, _ = select.select([self._wakeups, *self._keyboard], [], [], seconds)
        if self._wakeups in ready:
            for number in os.read(self._wakeups, 256):
                if number in (*_FATAL, signal.SIGTSTP):
                    self._take_default_action(signal.Signals(number))
        return b"".join(os.read(each, 256) or b"q" for each in self._keyboard if each in ready)

    def _take_default_action(self, number: signal.Signals) -> None:
        """End or stop as the signal would have had it, but with the terminal as it was."""
        self.restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, _defer)
        self.take_over()

    def take_over(self) -> None:
        for keyboard in self._keyboard:
            modes = termios.tcgetattr(keyboard)
            self._undo.callback(termios.tcsetattr, keyboard, termios.TCSAFLUSH, modes)
            tty.setcbreak(keyboard, termios.TCSANOW)
        self._undo.callback(self._live.stop)
        self._live.start()

    def restore(self) -> None:
        with suppress(OSError, termios.error):  # the terminal may have hung up
            self._undo.close()


@contextmanager
def full_screen() -> Iterator[Screen]:
    # The pipe is never closed, since another thread may write to it until the process ends.
    wakeups, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def wake() -> None:
        with suppress(BlockingIOError):
            os.write(notify, b"\0")

    with ExitStack() as stack:
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(notify))
        for number in *_FATAL, signal.SIGTSTP, signal.SIGWINCH:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, _defer))
        screen = Screen(wakeups, wake)
        stack.callback(screen.restore)
        screen.take_over()
        yield screen


def _defer(*_: object) -> None:
    """Python writes the signal's number to the pipe, and `wait` acts on it between frames."""
