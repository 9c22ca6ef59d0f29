"""A root instance on the testbed's hosts, kept up as its operator would, and its processes."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HOSTS = ("node1", "node2", "node3")  # the root is led from the first
CORES = 5
LEASE_SECONDS = 4
DISK = Path("disk")
STATE = DISK / "state"

_RESTART_SECONDS = 2
_ROLES = {
    "nestor.broker.supervisor": "child-supervisor",
    "nestor.broker.leader": "leader",
    "nestor.broker.follower": "follower",
    "nestor.broker.node.launcher": "launcher",
}


class Daemon(NamedTuple):
    process: psutil.Process
    role: str
    host: str


class Cluster:
    def __init__(self):
        DISK.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", DISK], check=True)
        self._commands = {}  # `start` or `resume` on the first host, and `join` on the others
        self._started_at = dict.fromkeys(HOSTS, 0.0)
        self._runtime_dirs = set()

    def tend(self):
        """Resumes the root if it has ended, and lends it each host that has no broker."""
        for host in HOSTS:
            if command := self._commands.get(host):
                self._note_runtime_dirs(command.pid)
            is_due = time.monotonic() > self._started_at[host] + _RESTART_SECONDS
            may_start = host == HOSTS[0] or (STATE / "endpoint").exists()
            if is_due and may_start and (command is None or command.poll() is not None):
                self._start(host)

    def stop(self, patience_seconds):
        self._commands[HOSTS[0]].terminate()
        deadline = time.monotonic() + patience_seconds
        while _descendants() and time.monotonic() < deadline:
            time.sleep(0.1)
        for path in self._runtime_dirs:
            shutil.rmtree(path, ignore_errors=True)
        return [" ".join(words)[:200] for _, words in _descendants()]

    def daemons(self):
        """Nestor's processes, oldest first. Only descendants of this run are ever among them."""
        root, found = self._commands[HOSTS[0]].pid, []
        for process, words in _descendants():
            with contextlib.suppress(psutil.Error):
                role = next((_ROLES[word] for word in words[:5] if word in _ROLES), None)
                if process.pid == root:
                    role = "supervisor"
                elif role == "leader" and process.ppid() != root:
                    role = "child-leader"
                if role:
                    found.append(Daemon(process, role, _host_of(process)))
        return sorted(found, key=lambda daemon: daemon.process.pid)

    def _note_runtime_dirs(self, pid):
        """What is killed outright leaves its socket in /tmp. A host lists only its own."""
        with contextlib.suppress(OSError):
            sockets = Path(f"/proc/{pid}/net/unix").read_text()
            self._runtime_dirs.update(re.findall(r"/tmp/nestor-[0-9a-f]+", sockets))

    def _start(self, host):
        if host != HOSTS[0]:
            words = ["join", STATE]
        elif host in self._commands:
            words = ["resume", STATE, "--keep-alive", "--listen"]
        else:
            words = ["start", "--state-dir", STATE, "--keep-alive", "--listen"]
            words += ["--lease", f"{LEASE_SECONDS}s", "--grace", "1s", "--placement", "spread"]
        argv = ["on-node", host, "nestor", words[0], "--cores", str(CORES), *words[1:]]
        with open(f"{host}.log", "ab") as log:
            self._commands[host] = subprocess.Popen(
                [*argv, "--", "true"] if words[0] == "start" else argv, stdout=log, stderr=log
            )
        self._started_at[host] = time.monotonic()


def processes_on(host):
    return [process for process, _ in _descendants() if _host_of(process) == host]


def _host_of(process):
    for host in HOSTS:
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{process.pid}/ns/net", f"/run/netns/{host}"):
                return host
    return None


def _descendants():
    """Each with its command line, which a zombie does not have."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if words := process.cmdline():
                found.append((process, words))
    return found
