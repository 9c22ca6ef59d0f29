"""A pseudo-terminal, for what the command does only when a person watches or types."""

import os
import pty
import select
import termios

from support.waiting import wait_until

PROMPT = "ready> "


class Terminal:
    def __init__(self):
        self._screen, self.device = pty.openpty()
        self._unread = b""

    def spawn(self, nestor, *words):
        """Starts the command with this as its controlling terminal."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        env = {"TERM": "xterm", "SHELL": "/bin/sh", "PS1": PROMPT}
        login = {"preexec_fn": lambda: os.login_tty(0), "start_new_session": False}
        return nestor.spawn(*words, env=env, **streams, **login)

    def resize(self, columns, lines):
        termios.tcsetwinsize(self.device, (lines, columns))

    def modes(self):
        return termios.tcgetattr(self.device)

    def type(self, text):
        os.write(self._screen, text.encode())

    def expect(self, text):
        """Reads on until `text` has appeared, and returns what came before it."""
        wait_until(lambda: text.encode() in self._read())
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def exit_status(self, process):
        wait_until(lambda: self._read() is not None and process.poll() is not None)
        return process.returncode

    def close(self):
        os.close(self._screen)
        os.close(self.device)

    def _read(self):
        while select.select([self._screen], [], [], 0)[0]:
            self._unread += os.read(self._screen, 65536)
        return self._unread
