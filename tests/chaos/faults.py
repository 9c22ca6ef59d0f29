"""What goes wrong and when, from a seed; and making it so."""

import contextlib
import errno
import random
import signal
import subprocess
import time
from typing import NamedTuple

import psutil

from chaos.cluster import DISK, HOSTS, LEASE_SECONDS, Daemon, processes_on
from chaos.evidence import note

KINDS = (
    *("kill leader", "kill child-leader", "kill follower", "kill launcher"),
    *("kill supervisor", "kill child-supervisor"),
    *("pause leader", "pause child-leader", "pause follower", "pause launcher"),
    *("cut host", "crash host", "fill disk"),
)


class Fault(NamedTuple):
    after_seconds: float  # since the one before it struck
    awaits_work: bool  # or else it may well hit the recovery from that one
    kind: str
    seconds: float  # until it is mended, unless it is a kill or a crash
    choice: float  # of the victim, among those there are by then


def schedule(seed, rounds):
    """Each round has every kind once. Faults overlap, and some outlast the lease."""
    dice, faults = random.Random(seed), []
    for _ in range(rounds):
        for kind in dice.sample(KINDS, len(KINDS)):
            leases = dice.uniform(0.1, 0.8) if dice.random() < 0.5 else dice.uniform(1.0, 1.8)
            timing = (dice.uniform(0, 2.5), leases * LEASE_SECONDS, dice.random())
            after_seconds, seconds, choice = (round(number, 2) for number in timing)
            faults.append(Fault(after_seconds, dice.random() < 0.5, kind, seconds, choice))
    return faults


class Saboteur:
    def __init__(self, cluster):
        self._cluster = cluster
        self._open = {}  # for each victim, when and how it is mended

    def strike(self, fault):
        """False if there is no victim now. A fault is noted only once it has been seen to hold."""
        action, role = fault.kind.split()
        victims = [victim for victim in self._victims(role) if victim not in self._open]
        if not victims:
            return False
        victim = victims[min(int(fault.choice * len(victims)), len(victims) - 1)]
        try:
            mend = _ACTIONS[action](victim)
        except psutil.Error:  # it ended by itself first
            return False
        self._open[victim] = (time.monotonic() + fault.seconds, mend)
        note("fault", fault=fault.kind, victim=_name(victim), seconds=fault.seconds)
        return True

    def mend(self):
        """Mends what is due. True if nothing is left to mend."""
        for victim, (due_at, mend) in list(self._open.items()):
            if time.monotonic() >= due_at:
                with contextlib.suppress(psutil.NoSuchProcess):
                    mend()
                del self._open[victim]
                note("mended", victim=_name(victim))
        return not self._open

    def _victims(self, role):
        if role == "host":
            return HOSTS
        if role == "disk":
            return [DISK]
        # A broker and its launcher stand in for each other. With both out, nothing ends the tasks.
        is_launcher = role == "launcher"
        spared = {
            victim.host
            for victim in self._open
            if isinstance(victim, Daemon)
            and (victim.role == "launcher") != is_launcher
            and _is_stopped(victim.process)
        }
        daemons = self._cluster.daemons()
        return [daemon for daemon in daemons if daemon.role == role and daemon.host not in spared]


def _name(victim):
    return f"{victim.process.pid} on {victim.host}" if isinstance(victim, Daemon) else str(victim)


def _status(process):
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


def _is_stopped(process):
    return _status(process) == psutil.STATUS_STOPPED


def _kill(daemon):
    daemon.process.kill()
    while _status(daemon.process) != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    return lambda: None


def _pause(daemon):
    daemon.process.suspend()
    while not _is_stopped(daemon.process):
        if _status(daemon.process) == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(daemon.process.pid)
        time.sleep(0.01)
    return daemon.process.resume


def _crash(host):
    """Everything on it dies at one moment, so that nothing can clear up after anything else."""
    frozen = set()
    while running := set(processes_on(host)) - frozen:
        frozen |= running
        _signal(running, signal.SIGSTOP)
    _signal(frozen, signal.SIGKILL)
    if not frozen:
        raise psutil.NoSuchProcess(0)
    return lambda: None


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _cut(host):
    subprocess.run(["ip", "link", "set", host, "down"], check=True)
    return lambda: subprocess.run(["ip", "link", "set", host, "up"], check=True)


def _fill(disk):
    ballast = disk / "ballast"
    with open(ballast, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    return ballast.unlink


_ACTIONS = {"kill": _kill, "pause": _pause, "crash": _crash, "cut": _cut, "fill": _fill}
