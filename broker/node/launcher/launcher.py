"""The launcher's main loop: orders in, processes run, reports out.

It trusts its broker only for the length of a lease. If the broker dies or falls silent, the
launcher kills every task, because by then the leader may be running them somewhere else.
"""

import math
import os
import signal
import time
from collections import deque
from functools import cached_property

from nestor.broker.node.captured_scripts import CapturedScripts
from nestor.broker.node.launcher.channel import BrokerChannel
from nestor.broker.node.launcher.environment import Environment
from nestor.broker.node.launcher.notes import Notes
from nestor.broker.node.launcher.orphans import Orphans
from nestor.broker.node.launcher.part import AttemptPart, Facilities, Outcome
from nestor.broker.node.launcher.settings import LauncherSettings
from nestor.broker.node.launcher.spawn import Spawner
from nestor.broker.node.launcher.standby import STALL_SECONDS, StandbyQueues
from nestor.broker.node.poller import Poller
from nestor.broker.processes import (
    ProcessTree,
    describe_processes,
    name_of,
    refuses_signals,
    send_signal,
    signal_name,
)
from nestor.protocol import orders
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.orders import Launch, Slot
from nestor.protocol.states import FAILED, INTERRUPTED, TIMEOUT
from nestor.storage.output.segments import SegmentWriter

# Slurm sends SIGCONT to every process of a job just before it sends SIGTERM.
SUSPECT_SECONDS = 2.0
# What a task leaves behind has this long to end, as the `tee` that its script wrote through will.
LEFTOVER_SECONDS = 0.5
_SITE_SIGNALS = (signal.SIGTERM, signal.SIGKILL)
_SITE_EXIT_CODES = tuple(128 + number for number in _SITE_SIGNALS)


class Launcher:
    def __init__(self, settings: LauncherSettings, notes: Notes, descriptor: int) -> None:
        self._notes = notes
        self._settings = settings
        self._poller = Poller()
        self.channel = BrokerChannel(
            self._poller, descriptor, settings.heartbeat_seconds, self._receive
        )
        self._report = self.channel.report
        self._orders: deque[orders.Order] = deque()
        self._standby = StandbyQueues(self._report)
        self._orphans = Orphans()
        self._environments: dict[bytes, Environment] = {}
        self._parts: dict[int, AttemptPart] = {}
        self._tasks: dict[int, AttemptPart] = {}  # by pid
        self._closing: list[AttemptPart] = []  # their tasks have ended; descendants may not have
        self._failed: list[AttemptPart] = []
        self._leaving = self._lease_is_over = False
        self._clock_offset = 0.0
        self._own_peak_bytes = 0
        self._lease_until = self._wake_at = math.inf
        self._suspect_until = 0.0
        self.scripts = CapturedScripts(os.fsencode(settings.node))
        self._facilities = Facilities(
            settings.node,
            settings.uri,
            settings.runtime_dir,
            settings.lineage,
            os.open(os.devnull, os.O_RDONLY),
            self._poller,
            Spawner(settings.node),
            self.scripts,
            SegmentWriter(settings.output_dir, settings.segment_prefix),
            self._report,
            notes,
            self._failed.append,
            self.channel.keep_in_touch,
        )
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGCONT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self._poller.watch(self._signals, self._read_signals)

    def run(self) -> None:
        channel = self.channel
        while channel.is_open and (self._parts or channel.has_backlog or not self._leaving):
            self._facilities.spawner.unbind()
            delay = 0 if self._orders else min(self._wake_at, channel.due_at) - time.monotonic()
            self._poller.wait(min(max(delay, 0), 3600), channel.keep_in_touch)
            channel.keep_in_touch()
            while self._orders and channel.is_open:
                self._obey(self._orders.popleft())
                channel.keep_in_touch()
            if time.monotonic() >= self._wake_at:
                self._check_deadlines()
            self._settle()
            self.__dict__.pop("_tree", None)
            if self._notes.pending and channel.is_open:
                channel.send([orders.Noted(self._notes.take())])
            channel.send_due_reports()
        for part in self._parts.values():
            self._notes.add("signal-sent", "SIGKILL, as the node's broker has ended", part.launch)

    @cached_property
    def _tree(self) -> ProcessTree:
        """Read once a turn of the loop, however many parts are killed in it."""
        return ProcessTree()

    def _wake_by(self, moment: float) -> None:
        if moment < self._wake_at:
            self._wake_at = moment

    def _receive(self, order: orders.Order) -> None:
        """This may be called in the middle of a start, so it only queues what has work to do."""
        if type(order) is orders.Lease and time.monotonic() < self._lease_until:
            self._renew(order)  # at once, or the lease might run out behind a burst of slow starts
        else:
            self._orders.append(order)

    def _renew(self, lease: orders.Lease) -> None:
        self._lease_until, self._lease_is_over = lease.until, False
        self._clock_offset = self._notes.clock_offset = lease.clock_offset
        self._wake_by(lease.until)

    def _obey(self, order: orders.Order) -> None:
        match order:
            case Launch():
                self._launch(order)
            case orders.Define(digest, packed, forget_others):
                if forget_others:
                    self._environments.clear()
                settings = self._settings
                self._environments[digest] = Environment(packed, settings.node, settings.uri)
            case orders.Lease():
                self._check_deadlines()  # a lease that has run out is not revived
                self._renew(order)
            case orders.ReturnStandby():
                self._standby.give_back()
            case orders.Kill(attempt, _) if attempt not in self._parts:
                self._standby.withdraw(attempt)
            case orders.Kill(attempt, grace_seconds):
                self._terminate(self._parts[attempt], Outcome(INTERRUPTED), grace_seconds)
            case orders.KeepSlot(attempt) if part := self._parts.get(attempt):
                if part.launch.standby_queue:
                    self._standby.give_back()
                    self._standby.pass_slot(part.launch.standby_queue, time.monotonic())
                    part.launch = part.launch._replace(standby_queue=0)
            case orders.Signal(attempt, number) if part := self._parts.get(attempt):
                self._signal(part, number)
            case orders.Limit(attempt, time_limit) if part := self._parts.get(attempt):
                part.set_limit(time_limit)
                self._wake_by(min(part.limit_at, part.warn_at))
            case orders.PassBarrier(attempt, puts) if part := self._parts.get(attempt):
                if part.wireup:
                    part.wireup.release(puts)
            case orders.Input(_, attempt, _) if (part := self._parts.get(attempt)) and part.feed:
                part.feed.write(order)
            case orders.Execute(_, attempt, _) if part := self._parts.get(attempt):
                if pid := part.execute(order):
                    self._tasks[pid] = part
            case orders.Input(question, _, _) | orders.Execute(question, _, _):
                self._report(orders.Answer(question, None))

    def _launch(self, launch: Launch) -> None:
        environment = self._environments[launch.environment]
        now = time.monotonic()
        if self._leaving or now >= self._lease_until:
            self._report(orders.Returned(launch.attempt))
        elif launch.slot is None:
            self._standby.stand_by((launch, environment), now)
            self._wake_by(now + STALL_SECONDS)
        else:
            if launch.standby_queue:
                self._standby.slot_taken(launch.standby_queue)
            self._start(launch, Slot._make(launch.slot), environment)

    def _start(self, launch: Launch, slot: Slot, environment: Environment) -> None:
        part = AttemptPart(launch, slot, environment, self._facilities, time.monotonic())
        self._parts[launch.attempt] = part
        started = orders.Started(launch.attempt, part.started_at + self._clock_offset)
        self._report(started, urgent=not launch.standby_queue)
        part.start()
        for pid in part.ranks:
            self._tasks[pid] = part
        self._wake_by(min(part.limit_at, part.warn_at))

    def _read_signals(self) -> None:
        numbers = os.read(self._signals, 4096)
        if signal.SIGCONT in numbers:
            self._suspect_until = time.monotonic() + SUSPECT_SECONDS
        if signal.SIGTERM in numbers:
            self._leaving = True
            self._notes.add("launcher-stopping", "it got SIGTERM")
            self._abandon("its launcher was told to stop", self._settings.grace_seconds)
        self._reap()

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            part = self._tasks.pop(pid, None)
            if part is None:
                self._orphans.reaped(pid)
                continue
            part.reaped(pid, status, usage)
            if not part.ranks and not part.awaits_mpirun and part not in self._closing:
                self._closing.append(part)

    def _settle(self) -> None:
        """End the parts that have nothing left. A successor that fails at once is ended too."""
        while self._failed or self._closing:
            while self._failed:
                part = self._failed.pop()
                if part.ranks:
                    self._terminate(part, part.outcome, self._settings.grace_seconds)
                elif part not in self._closing:
                    self._closing.append(part)
            self._orphans.look(self._tasks)
            closing, self._closing = self._closing, []
            for part in closing:
                if not (remains := self._remains(part)):
                    self._finish(part)
                    self.channel.keep_in_touch()
                    continue
                self._closing.append(part)
                now = time.monotonic()
                if part.kill_at == math.inf:  # otherwise they have the rest of their grace
                    part.kill_at, part.limit_at = now + LEFTOVER_SECONDS, math.inf
                    part.ended_by_itself = True
                    self._wake_by(part.kill_at)
                elif now >= part.kill_at:
                    self._kill(part, remains)
            if not self._failed:
                return

    def _remains(self, part: AttemptPart) -> list[int]:
        """Those of our children that belong to a part."""
        if part.is_given_up:
            return []
        found = [*part.ranks, *part.executed]
        for pid, (session, lineage) in self._orphans.adopted.items():
            if session in part.sessions or lineage.startswith(part.mark):
                found.append(pid)
        return found

    def _finish(self, part: AttemptPart) -> None:
        part.close()
        launch, outcome, now = part.launch, part.outcome, time.monotonic()
        del self._parts[launch.attempt]
        successor = (
            self._standby.pass_slot(launch.standby_queue, now) if launch.standby_queue else None
        )
        signalled = outcome.signal in _SITE_SIGNALS or outcome.exit_code in _SITE_EXIT_CODES
        ended = orders.Ended(
            attempt=launch.attempt,
            at=now + self._clock_offset,
            state=outcome.state,
            exit_code=outcome.exit_code,
            signal=outcome.signal,
            reason=outcome.reason,
            cpu_seconds=part.cpu_seconds,
            max_rss_bytes=self._true_peak(part.max_rss_bytes),
            output_bytes=part.capture.size,
            suspect=(signalled and outcome.state == FAILED) or now < self._suspect_until,
            successor=successor[0].attempt if successor else 0,
        )
        self._report(
            ended, urgent=not (successor and self._standby.has_plenty(launch.standby_queue))
        )
        if successor:
            self._start(successor[0], part.slot, successor[1])

    def _true_peak(self, peak_bytes: int) -> int | None:
        """A task's peak memory starts out as the launcher's own, so a smaller one is unknown."""
        if peak_bytes > self._own_peak_bytes:
            with open("/proc/self/status", "rb") as status:
                kilobytes = int(status.read().partition(b"VmHWM:")[2].split()[0])
            self._own_peak_bytes = kilobytes * 1024 + 2**20  # the kernel's counters are loose
        return peak_bytes if peak_bytes > self._own_peak_bytes else None

    def _kill(self, part: AttemptPart, remains: list[int]) -> None:
        targets = self._tree.with_descendants(remains)
        is_first = bool(remains) and not part.got_sigkill
        names = list(map(name_of, targets)) if is_first and part.ended_by_itself else []
        send_signal(targets, signal.SIGKILL)
        if is_first:
            part.got_sigkill = True
            part.give_up_at = time.monotonic() + self._settings.stuck_seconds
            self._wake_by(part.give_up_at)
            self._note_signal(part, "SIGKILL" if part.ranks else "SIGKILL to what its tasks left")
            part.note_leftovers(names)

    def _give_up(self, part: AttemptPart, remains: list[int]) -> None:
        """End a part whose processes are stuck in the kernel, as on a file system that hangs.

        With SIGKILL pending they run no more of their own code, so the element may run again.
        """
        part.give_up_at = time.monotonic() + self._settings.stuck_seconds  # to look again
        if foreign := list(filter(refuses_signals, self._tree.with_descendants(remains))):
            cause = f"{describe_processes(foreign)} belongs to another user, and still runs"
            self._notes.add("process-stuck", cause, part.launch)
            return
        waited = format_duration(self._settings.stuck_seconds)
        cause = f"{describe_processes(remains)} had not ended {waited} after SIGKILL"
        self._notes.add("process-stuck", cause, part.launch)
        for pid in remains:
            self._tasks.pop(pid, None)
        part.give_up(f"on {self._settings.node}, {cause}")
        if part not in self._closing:
            self._closing.append(part)

    def _note_signal(self, part: AttemptPart, what: str) -> None:
        reason = part.outcome.reason
        self._notes.add("signal-sent", f"{what} ({reason})" if reason else what, part.launch)

    def _signal(self, part: AttemptPart, number: int) -> None:
        self._note_signal(part, signal_name(number))
        for pid in part.ranks:
            # A child's broker passes the signal down itself.
            send_signal([pid if part.launch.is_broker else -pid], number)

    def _terminate(self, part: AttemptPart, outcome: Outcome, grace_seconds: float) -> None:
        first_time = part.kill_at == math.inf
        if part.ranks or part.awaits_mpirun:  # otherwise it has its result already
            part.note(outcome)
        part.kill_at = min(part.kill_at, time.monotonic() + grace_seconds)
        part.limit_at = part.warn_at = math.inf
        self._wake_by(part.kill_at)
        if not part.ranks and part not in self._closing:
            self._closing.append(part)
        if first_time and grace_seconds:
            self._orphans.look(self._tasks)
            everything = self._tree.with_descendants(self._remains(part))
            targets = list(part.ranks) if part.launch.is_broker else everything
            send_signal(targets, signal.SIGTERM)
            if targets:
                self._note_signal(part, "SIGTERM")

    def _abandon(self, reason: str, grace_seconds: float) -> None:
        self._standby.give_back()
        for part in self._parts.values():
            self._terminate(part, Outcome(INTERRUPTED, reason=reason), grace_seconds)

    def _check_deadlines(self) -> None:
        now = time.monotonic()
        if now >= self._lease_until:
            if not self._lease_is_over:
                self._lease_is_over = True
                self._notes.add("lease-expired", "no word from the leader, so no task may run")
            self._abandon(f"{self._settings.node} lost contact with the leader", 0)
        self._standby.give_back(stalled_before=now - STALL_SECONDS)
        deadlines = [self._lease_until, self._standby.next_stall()]
        for part in self._parts.values():
            if now >= part.warn_at and part.launch.warning:
                part.warn_at = math.inf
                self._signal(part, part.launch.warning[0])
            if now >= part.limit_at:
                limit = format_duration(round(part.limit_at - part.started_at, 3))
                outcome = Outcome(TIMEOUT, reason=f"reached its time limit of {limit}")
                self._terminate(part, outcome, self._settings.grace_seconds)
            if now >= part.kill_at:
                self._orphans.look(self._tasks)
                self._kill(part, remains := self._remains(part))
                if remains and now >= part.give_up_at:
                    self._give_up(part, remains)
            deadlines += (part.warn_at, part.limit_at, part.kill_at, part.give_up_at)
        self._wake_at = min((moment for moment in deadlines if moment > now), default=math.inf)
