"""Run by a broker, with a socket as standard input and the settings as the only argument."""

import os
import resource
import signal
import sys

from nestor.broker.launcher.launcher import Launcher
from nestor.broker.launcher.settings import LauncherSettings
from nestor.broker.processes import become_subreaper, kill_adopted
from nestor.protocol.wire import unpack

DESCRIPTORS_PER_CPU = 16


def main() -> None:
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(f"/proc/self/fd/{name}"):
            os.set_inheritable(int(name), False)
    # A site may send these to every process of an allocation; they are meant for the tasks.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 4096, DESCRIPTORS_PER_CPU * (os.cpu_count() or 1))
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
    become_subreaper()
    try:
        Launcher(LauncherSettings._make(unpack(bytes.fromhex(sys.argv[1]))), channel=0).run()
    finally:
        kill_adopted()
    os._exit(0)  # the broker is waiting, and there is nothing to clean up


main()
