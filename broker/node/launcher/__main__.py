"""Run by a broker, with a socket as standard input and the settings as the only argument."""

import os
import resource
import signal
import sys

from nestor.broker.imports import without_gc

with without_gc():
    from nestor.broker.node.launcher.launcher import Launcher
    from nestor.broker.node.launcher.notes import Notes
    from nestor.broker.node.launcher.settings import LauncherSettings
    from nestor.broker.processes import become_subreaper, kill_adopted
    from nestor.protocol.wire import unpack
    from nestor.storage.broker_log import LogFile

DESCRIPTORS_PER_CPU = 16


def main() -> None:
    for name in os.listdir("/proc/self/fd"):
        if os.path.exists(f"/proc/self/fd/{name}"):
            os.set_inheritable(int(name), False)
    # A site may send these to every process of an allocation; they are meant for the tasks.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    # It takes on a task's limit of CPU time for a moment, which it may be past itself.
    signal.signal(signal.SIGXCPU, lambda *_: None)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 4096, DESCRIPTORS_PER_CPU * (os.cpu_count() or 1))
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
    become_subreaper()
    settings = LauncherSettings._make(unpack(bytes.fromhex(sys.argv[1])))
    notes = Notes(settings.node)
    launcher = Launcher(settings, notes, descriptor=0)
    try:
        launcher.run()
    finally:
        kill_adopted()
        launcher.scripts.release_all()
    LogFile(settings.log_path).write(*notes.take())  # those that the broker did not live to get
    if settings.clears_up and not launcher.channel.is_open:
        import shutil  # only now, as a task's peak memory starts out as ours

        shutil.rmtree(settings.runtime_dir, ignore_errors=True)
    os._exit(0)  # the broker is waiting


main()
