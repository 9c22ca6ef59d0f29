"""Waiting for conditions, so that no test has to guess how long something takes."""

import time

PATIENCE_SECONDS = 60


def wait_until(condition, timeout=PATIENCE_SECONDS):
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{_place(condition)} did not hold in {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def _place(condition):
    code = getattr(condition, "__code__", None)
    return f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(condition)


class Gate:
    """Keeps jobs running until the test lets them end: submit `gate.command`, then `open()`."""

    def __init__(self, path):
        self.path = path
        self.script = f"until [ -e '{path}' ]; do sleep 0.05; done"
        self.command = ["sh", "-c", self.script]

    def open(self):
        self.path.touch()
