"""`python -m chaos.run SEED ROUNDS`, on the login host of the testbed, in an empty directory."""

import contextlib
import os
import shutil
import sys
import threading
import time
from pathlib import Path

from chaos import evidence, faults, users
from chaos.cluster import DISK, HOSTS, STATE, Cluster
from chaos.evidence import note
from nestor.api import NestorError, connect
from nestor.broker.processes import become_subreaper

PATIENCE_SECONDS = 60  # for anything that must come to pass
WORK_BYTES = 10_000  # of evidence: about a second of ten tasks


class Run:
    def __init__(self):
        os.mkfifo("silence")  # what a task waits on, as `sleep` would be a process more
        self._cluster = Cluster()
        self._saboteur = faults.Saboteur(self._cluster)

    def play(self, seed, rounds):
        self._await("the hosts to join", _has_all_hosts)
        calm = threading.Event()
        with connect(STATE) as root:
            crowd = users.populate(root, seed, calm)
        for user in crowd:
            user.start()
        for fault in faults.schedule(seed, rounds):
            self._inflict(fault)
        calm.set()
        self._await("the faults to end", self._saboteur.mend)
        self._await_ends(crowd)
        for command in self._cluster.stop(PATIENCE_SECONDS):
            note("left", command=command)
        for user in crowd:
            with connect(STATE, path=user.path) as ended:
                for name, index, status in users.results(ended):
                    note("stored", job=name, index=index, state=status.state, reason=status.reason)

    def _inflict(self, fault):
        due_at = time.monotonic() + fault.after_seconds
        due_size = os.path.getsize(evidence.FILE) + WORK_BYTES * fault.awaits_work
        self._await(f"work before {fault}", lambda: os.path.getsize(evidence.FILE) >= due_size)
        self._await(fault, lambda: time.monotonic() > due_at and self._saboteur.strike(fault))

    def _await_ends(self, crowd):
        def left():
            return {user.name: len(user.unfinished) for user in crowd if user.is_alive()}

        while before := left():  # patience begins anew with any progress
            try:
                self._await(f"the jobs of {before}", lambda: left() != before)
            except TimeoutError as error:
                note("trouble", what=str(error))
                return

    def _await(self, what, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            self._cluster.tend()
            self._saboteur.mend()
            if condition():
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited in vain for {what}")
            time.sleep(0.05)


def _has_all_hosts():
    with contextlib.suppress(NestorError), connect(STATE) as root:
        return root.live and len(root.resources()["nodes"]) == len(HOSTS)


def _note_crashes():
    """A broker that dies of a bug is restarted, so only its log may show it."""
    for log in (*STATE.glob("**/logs/*"), *STATE.glob("**/output/*"), *Path().glob("*.log")):
        _, found, rest = log.read_text(errors="replace").partition("Traceback (most recent")
        if found:
            note("trouble", what=f"{log}: {found}{rest[:4000]}")


def main():
    become_subreaper()  # so that whatever is started stays a descendant
    try:
        Run().play(*map(int, sys.argv[1:]))
    except TimeoutError as error:
        note("trouble", what=str(error))
    finally:
        _note_crashes()
        shutil.copytree(DISK, "disk-at-the-end", ignore=shutil.ignore_patterns("ballast"))


if __name__ == "__main__":
    main()
