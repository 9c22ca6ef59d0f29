"""The whole terminal, borrowed for a live view and given back however that ends."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console
from rich.text import Text

_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"  # the other screen, no cursor, no wrapping
_LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_FATAL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_DEFAULT_SIZE = (80, 24)


class Screen:
    def __init__(self, news: int, wake: Callable[[], None]) -> None:
        self.wake = wake  # ends `wait` early, from any thread
        self._news = news
        self._console = Console(force_terminal=True, soft_wrap=True)
        self._keyboard = [sys.stdin.fileno()] if sys.stdin.isatty() else []
        self._borrowed = ExitStack()

    @property
    def size(self) -> tuple[int, int]:
        columns, lines = os.get_terminal_size(sys.stdout.fileno())
        return (columns, lines) if columns and lines else _DEFAULT_SIZE

    def show(self, lines: Sequence[Text]) -> None:
        """Draws over the last frame, as clearing it first would flicker."""
        width, height = self.size
        with self._console.capture() as frame:
            self._console.print(Text("\n").join(lines[:height]), end="")
        # On a full line the cursor stays on the last character, which erasing would take.
        drawn = (
            text + _ERASE_LINE * (line.cell_len < width)
            for text, line in zip(frame.get().split("\n"), lines, strict=False)
        )
        below = "\n" + _ERASE_BELOW if len(lines) < height else ""
        _write(_HOME + "\n".join(drawn) + below)

    def wait(self, seconds: float) -> bytes:
        """Until that time, `wake`, a resize or a key. Returns the keys."""
        ready, _, _ = select.select([self._news, *self._keyboard], [], [], seconds)
        if self._news in ready:
            for number in os.read(self._news, 256):
                if number in (*_FATAL, signal.SIGTSTP):
                    self._obey(signal.Signals(number))
        return b"".join(os.read(each, 256) or b"q" for each in self._keyboard if each in ready)

    def _obey(self, number: signal.Signals) -> None:
        """End or stop as the signal would have had it, but with the terminal as it was."""
        self.give_back()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, _defer)
        self.borrow()

    def borrow(self) -> None:
        for keyboard in self._keyboard:
            modes = termios.tcgetattr(keyboard)
            self._borrowed.callback(termios.tcsetattr, keyboard, termios.TCSAFLUSH, modes)
            tty.setcbreak(keyboard, termios.TCSANOW)
        self._borrowed.callback(_write, _LEAVE)
        _write(_ENTER)

    def give_back(self) -> None:
        with suppress(OSError, termios.error):  # the terminal may have hung up
            self._borrowed.close()


@contextmanager
def full_screen() -> Iterator[Screen]:
    # The pipe is never closed, since another thread may write to it until the process ends.
    news, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def wake() -> None:
        with suppress(BlockingIOError):
            os.write(notify, b"\0")

    with ExitStack() as stack:
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(notify))
        for number in *_FATAL, signal.SIGTSTP, signal.SIGWINCH:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, _defer))
        screen = Screen(news, wake)
        stack.callback(screen.give_back)
        screen.borrow()
        yield screen


def _defer(*_: object) -> None:
    """Python writes the signal's number to the pipe, and `wait` acts on it between frames."""


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
