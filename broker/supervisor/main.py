"""`nestor start`: a small process that owns COMMAND and the site's launcher, and keeps a leader.

It also holds the listening socket, so that clients queue rather than fail while a leader starts.
"""

import contextlib
import operator
import os
import select
import shutil
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from nestor.broker import ownership
from nestor.broker.processes import become_subreaper, describe_exit, kill_adopted
from nestor.broker.sites import bootstrap
from nestor.broker.sites.site_launchers import SiteLaunchers
from nestor.broker.supervisor.command import Command, turn_away_clients
from nestor.broker.supervisor.leader_process import LeaderProcess
from nestor.broker.supervisor.log_pipes import LogPipe, keep_pruned, pipe_into
from nestor.broker.supervisor.state_setup import prepare_state_dir, settle_settings
from nestor.broker.supervisor.step import step_role
from nestor.protocol import leader_channel, limits
from nestor.protocol.errors import NestorError
from nestor.protocol.leader_channel import Message
from nestor.protocol.settings import Settings, pack_settings, unpack_settings
from nestor.protocol.states import WORK_LEFT
from nestor.storage import full_disk
from nestor.storage.broker_log import LEADER_LOG, BrokerLog, LogFile
from nestor.storage.owner import Owner, give_up
from nestor.storage.state_dir import StateDir, make_runtime_dir, write_private

MAX_RESTARTS, RESTART_WINDOW_SECONDS = 10, 30.0
_STOPPING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_PASSED_DOWN = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT, signal.SIGALRM, signal.SIGURG)


def supervise(
    settings: Settings,
    on_ready: Callable[[str], None] = lambda uri: None,
    tether: int | None = None,
    *,
    is_detached: bool = False,
) -> int:
    """Run an instance to its end, or until `tether` closes, and return its exit status."""
    settings, served_as_follower = step_role(settings)
    if served_as_follower is not None:
        return served_as_follower
    state_dir = StateDir(settings.state_dir)
    save = operator.call if settings.parent_job is None else full_disk.outlast
    with contextlib.ExitStack() as cleanup:
        try:
            save(partial(prepare_state_dir, state_dir, settings))
            settings = settle_settings(state_dir, settings)
            runtime_dir = make_runtime_dir()
            cleanup.callback(shutil.rmtree, runtime_dir, ignore_errors=True)
            listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(runtime_dir / "socket"))
            listener.listen(socket.SOMAXCONN)
            supervisor = save(partial(Supervisor, settings, listener, on_ready, tether))
            cleanup.callback(give_up, state_dir, supervisor.owned.number)
            packed = pack_settings(settings._replace(command=()))
            save(partial(write_private, state_dir.settings, packed))
        except OSError as error:
            where = error.filename or state_dir.path
            raise NestorError(f"cannot use {where}: {error.strerror}") from None
        return supervisor.run(is_detached=is_detached)


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        listener: socket.socket,
        on_ready: Callable[[str], None],
        tether: int | None,
    ) -> None:
        self._settings = settings
        self._state_dir = StateDir(settings.state_dir)
        self._plan = bootstrap.plan_instance(settings)
        self._listener = listener
        self._on_ready = on_ready
        self._tether = tether
        owner = Owner(
            socket.gethostname(), os.getpid(), listener.getsockname(), settings.expiry_seconds
        )
        self.owned = ownership.claim(self._state_dir, owner)
        self._command = Command(settings, self._state_dir.uri(listener.getsockname()))
        self._site_launchers = SiteLaunchers()
        self._told: list[Message] = []  # what a restarted leader must hear again
        self._requested_stop: list[Message] = []  # by a client, for a leader that dies meanwhile
        self._deaths: deque[float] = deque(maxlen=MAX_RESTARTS)
        self._ready = self._lacks_room = False
        self._log = BrokerLog(self._state_dir.logs / LEADER_LOG, self._plan.node)
        self._final_message: leader_channel.Finished | leader_channel.Failed | None = None

    def run(self, *, is_detached: bool) -> int:
        become_subreaper()
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_STOPPING, *_PASSED_DOWN):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: None)
        logs = self._state_dir.logs
        keep_pruned(logs)
        self._site_output = pipe_into(logs / "followers.log", self._plan.node)
        self._command_output = None
        if is_detached:
            self._command_output = LogPipe(
                LogFile(logs / "supervisor.log", limits.COMMAND_LOG_BYTES).append
            )
        try:
            self._start_leader(is_restart=False)
            for argv, environment in bootstrap.follower_commands(self._settings, self._plan):
                self._site_launchers.start(argv, environment, output=self._site_output.inlet)
            while self._final_message is None:
                self._wait()
            if isinstance(self._final_message, leader_channel.Failed):
                raise NestorError(self._final_message.message)
            status, message, command_may_finish = self._final_message
            self._leader.wait()
            self._leader.output.finish()
            turn_away_clients(self._listener)
            if command_may_finish:
                self._await_command()
            self._command.end()
            if message:
                _say(message)
            return status
        finally:
            self._site_launchers.end()
            kill_adopted()
            for pipe in filter(None, [self._site_output, self._command_output]):
                pipe.finish()

    def _start_leader(self, *, is_restart: bool) -> None:
        output = pipe_into(self._state_dir.logs / LEADER_LOG, self._plan.node)
        self._leader = LeaderProcess(self._listener, output)
        begin = leader_channel.Begin(
            pack_settings(self._settings),
            self._plan,
            self.owned.number,
            self._listener.getsockname(),
            is_restart,
            self.owned.waited_out_lease and not is_restart,
        )
        for message in (begin, *self._told, *self._requested_stop):
            self._leader.send(message)

    @property
    def _is_told_to_stop(self) -> bool:
        return any(isinstance(message, leader_channel.Stop) for message in self._told)

    def _tell(self, message: Message) -> None:
        self._told.append(message)
        self._leader.send(message)

    def _wait(self) -> None:
        watched = [self._signals, self._leader.fileno(), *filter(None, [self._tether])]
        readable, _, _ = select.select(watched, [], [], self._command.seconds_until_due())
        if self._signals in readable:
            for number in os.read(self._signals, 4096):
                self._on_signal(number)
        if self._tether in readable and self._tether and not os.read(self._tether, 4096):
            self._tether = None
            self._tell(
                leader_channel.Stop("the program that started it has ended", by_signal=False)
            )
        if (status := self._command.take_status()) is not None:
            self._tell(leader_channel.CommandEnded(status))
        if self._leader.fileno() in readable:
            self._hear_leader()

    def _await_command(self) -> None:
        """COMMAND has stopped the instance itself, and may go on until we are signalled."""
        while self._command.is_running and not self._is_told_to_stop:
            select.select([self._signals], [], [])
            if not set(os.read(self._signals, 4096)).isdisjoint(_STOPPING):
                return

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._reap()
        elif number in _STOPPING:
            name = signal.Signals(number).name
            self._tell(leader_channel.Stop(f"the instance got {name}", by_signal=True))
        else:
            self._leader.send(leader_channel.PassSignal(number))

    def _reap(self) -> None:
        self._command.poll()
        for process in self._site_launchers.reap():
            if not self._ready and not self._told:
                cause = self._site_output.finish()
                raise NestorError(f"the brokers of the other nodes did not start: {cause}")
            what = f"pid {process.pid}, which started followers,"
            self._log.note("process-ended", f"{what} {describe_exit(process.returncode)}")
        ours = {self._leader.pid, self._command.pid, *self._site_launchers.pids}
        with contextlib.suppress(ChildProcessError):
            while orphan := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if orphan.si_pid in ours:
                    break
                os.waitpid(orphan.si_pid, 0)

    def _hear_leader(self) -> None:
        messages = self._leader.receive()
        if messages is None:
            self._replace_leader()
        for message in messages or ():
            match message:
                case leader_channel.Failed() if self._may_wait_for_room(message):
                    self._await_room(message)
                case leader_channel.Finished() | leader_channel.Failed():
                    self._final_message = message
                case leader_channel.Stopping(reason):
                    self._requested_stop = [leader_channel.Stop(reason, by_signal=False)]
                case leader_channel.Notice(text):
                    _say(text)
                case leader_channel.Ready():
                    self._hear_ready(message)

    def _hear_ready(self, message: leader_channel.Ready) -> None:
        self._lacks_room = False
        if not self._ready:
            self._ready = True
            if message.command:
                output = self._command_output.inlet if self._command_output else None
                self._command.start(message.command, message.cwd, output)
            self._on_ready(self._state_dir.uri())

    def _may_wait_for_room(self, failure: leader_channel.Failed) -> bool:
        return failure.lacks_room and (self._ready or self._settings.parent_job is not None)

    def _await_room(self, failure: leader_channel.Failed) -> None:
        """A leader could not start on a full disk. Try another in a while."""
        if self._is_told_to_stop:
            message = f"{failure.message}, then resume"
            self._final_message = leader_channel.Finished(
                WORK_LEFT, message, command_may_finish=False
            )
            return
        if not self._lacks_room:
            self._lacks_room = True
            _say(f"paused: {failure.message}")
        self._leader.wait()
        time.sleep(full_disk.RETRY_SECONDS)
        self._start_leader(is_restart=self._ready)

    def _replace_leader(self) -> None:
        status = self._leader.wait()
        if not self._state_dir.holds_instance():
            raise NestorError(f"{self._state_dir.path} was removed, which has ended the instance")
        self._log.note("leader-lost", describe_exit(status))
        self._deaths.append(time.monotonic())
        too_often = (
            len(self._deaths) == MAX_RESTARTS
            and self._deaths[-1] - self._deaths[0] < RESTART_WINDOW_SECONDS
        )
        if status == ownership.DEPOSED or too_often or (status > 0 and not self._ready):
            message = (
                f"the leader failed ({self._leader.output.finish()}); see {self._state_dir.logs}"
            )
            if not self._ready:
                raise NestorError(message)
            self._final_message = leader_channel.Finished(
                WORK_LEFT, message, command_may_finish=False
            )
        else:
            self._start_leader(is_restart=True)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be a file on the disk that has just filled
        print(f"nestor: {message}", file=sys.stderr)


def main() -> int:
    """How a detached instance and a child are started: the settings in hex, then COMMAND."""
    settings = unpack_settings(bytes.fromhex(sys.argv[1]))
    settings = settings._replace(command=tuple(map(os.fsencode, sys.argv[2:])) or settings.command)
    ready, tether = (os.environ.pop(f"NESTOR_{name}_FD", "") for name in ("READY", "TETHER"))
    listeners = [int(ready)] if ready else []

    def announce(line: str) -> None:
        while listeners:
            with contextlib.suppress(OSError), open(listeners.pop(), "wb") as pipe:
                pipe.write(os.fsencode(line) + b"\n")

    try:
        return supervise(
            settings,
            lambda uri: announce(f"ready {uri}"),
            int(tether or 0) or None,
            is_detached=bool(ready),
        )
    except NestorError as error:
        announce(f"error {error}")
        _say(str(error))
        return 2
