"""Getting at the processes of emulated nodes, and at what their tasks did."""

import contextlib

import psutil

from support.leaks import marked_processes
from support.waiting import wait_until


def follower(node):
    """The process that is the broker of `node`, in the root instance of this test."""

    def find():
        for process in marked_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "nestor.broker.follower" in (words := process.cmdline()) and words[-1] == node:
                    found.append(process)
        return found

    found = []
    return min(wait_until(find), key=psutil.Process.create_time)


class Witness:
    """Jobs that note each start in a file, and then run until the gate opens."""

    def __init__(self, gate):
        self._file = gate.path.with_name("starts")
        self._file.touch()
        self.command = ["sh", "-c", f"echo $NESTOR_NODE $$ >> '{self._file}'; {gate.script}"]

    def starts(self):
        """The node and the process id of each, in order."""
        return [
            (node, int(pid)) for node, pid in map(str.split, self._file.read_text().splitlines())
        ]

    def await_starts(self, count):
        return wait_until(lambda: len(starts := self.starts()) >= count and starts)
