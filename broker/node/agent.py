"""A broker's own node: its launcher, and the reports that the leader has not yet synced."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from nestor.broker.node.launcher.settings import LauncherSettings
from nestor.broker.node.launcher_process import LauncherProcess
from nestor.broker.node.output import NodeOutput
from nestor.broker.processes import EXIT_SECONDS, LINEAGE, describe_processes, kill_marked
from nestor.protocol import orders
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.orders import Order, Report
from nestor.protocol.settings import Settings
from nestor.protocol.spec import digest
from nestor.protocol.states import INTERRUPTED
from nestor.protocol.wire import pack
from nestor.storage.broker_log import BrokerLog, Note, node_log_name
from nestor.storage.state_dir import StateDir

RESTART_PAUSE_SECONDS = 0.1
OVERDUE_LEASES = 0.1  # for a launcher to end its tasks: well within what the leader allows


@dataclass(slots=True)
class _Kept:
    launch: orders.Launch
    allocation: Any
    reports: list[tuple[int, Report]] = field(default_factory=list)  # numbered as they came
    started_at: float | None = None
    segment: str | None = None
    ended: bool = False


class NodeAgent:
    def __init__(
        self,
        name: str,
        settings: Settings,
        runtime_dir: Path,
        socket_path: str,
        prefix: str,
        report: Callable[[list[Report]], None],
        *,
        owns_runtime_dir: bool = False,
    ) -> None:
        state_dir = StateDir(settings.state_dir)
        log_path = state_dir.logs / node_log_name(name)
        self.log = BrokerLog(log_path, name)
        self._mark = b"/%s." % digest(pack((settings.state_dir, name))).hex().encode()
        self._launcher_settings = LauncherSettings(
            node=name,
            uri=state_dir.uri(socket_path),
            runtime_dir=str(runtime_dir),
            output_dir=str(state_dir.output),
            segment_prefix=prefix,
            lineage=os.environb.get(LINEAGE, b"") + self._mark,
            grace_seconds=settings.grace_seconds,
            heartbeat_seconds=settings.heartbeat_seconds,
            stuck_seconds=settings.lease_seconds,
            log_path=str(log_path),
            clears_up=owns_runtime_dir,
        )
        self._output = NodeOutput(state_dir.output, report)
        self._report = report
        self._held: dict[int, _Kept] = {}
        self._numbers = count()
        self._questions: set[int] = set()
        self._definitions: list[Order] = []  # which a new launcher needs too
        self._lease: orders.Lease | None = None
        self._lease_timer: asyncio.TimerHandle | None = None
        self._overdue_seconds = OVERDUE_LEASES * settings.lease_seconds
        self._hung_seconds = settings.expiry_seconds
        self._backlog: list[Order] = []  # while there is no launcher
        self._launcher: LauncherProcess | None = None
        self._closing = False
        self._closed = asyncio.Event()

    @property
    def busy(self) -> bool:
        return any(not held.ended for held in self._held.values())

    async def start(self) -> None:
        self._output.directory.mkdir(mode=0o700, exist_ok=True)
        await self._start_launcher()
        kill_marked(self._mark)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                loops = (self._output.keep_synced(), self._output.answer_reads())
                background = [tasks.create_task(each) for each in loops]
                await self._keep_launcher()
                for task in background:
                    task.cancel()
        finally:
            self._closed.set()

    async def close(self) -> None:
        """Kill whatever still runs. `run` then returns."""
        self._closing = True
        if self._launcher:
            self._launcher.disconnect()
        await self._closed.wait()
        self._output.sync_now()

    def renew(self, until: float, clock_offset: float) -> None:
        earlier, self._lease = self._lease, orders.Lease(until, clock_offset)
        if earlier and earlier in self._backlog and time.monotonic() < earlier.until:
            # The next launcher would take a lease that ended while it waited for one that lapsed.
            self._backlog[self._backlog.index(earlier)] = self._lease
        else:
            self._send([self._lease])
        self.log.clock_offset = clock_offset
        self.log.append()  # what a full disk has refused
        if self._lease_timer:
            self._lease_timer.cancel()
        loop = asyncio.get_running_loop()
        self._lease_timer = loop.call_later(until - time.monotonic(), self._on_lease_over)

    def interrupt(self) -> None:
        self.log.note("broker-leaving", "it was signalled, or its time here is over")
        grace_seconds = self._launcher_settings.grace_seconds
        self._send(
            [orders.ReturnStandby(), *(orders.Kill(held, grace_seconds) for held in self._held)]
        )

    def inventory(self) -> list[Report]:
        entries = tuple(
            orders.HeldPart(
                attempt=held.launch.attempt,
                job=held.launch.job,
                position=held.launch.position,
                number=held.launch.number,
                allocation=held.allocation,
                started_at=held.started_at,
                ended=held.ended,
                collected=held.launch.collected,
            )
            for held in self._held.values()
        )
        repeated = sorted(numbered for held in self._held.values() for numbered in held.reports)
        return [orders.Inventory(entries), *(report for _, report in repeated)]

    def obey(self, batch: Sequence[Order]) -> None:
        passed_on: list[Order] = []
        for order in batch:
            if type(order) is orders.Launch:
                self._held[order.attempt] = _Kept(order, order.slot[0] if order.slot else None)
            elif type(order) is orders.Synced:
                for attempt in order.attempts:
                    self._held.pop(attempt, None)
                continue
            elif type(order) is orders.ReadOutput:
                self._output.read(order)
                continue
            else:
                self._remember(order)
            passed_on.append(order)
        if passed_on:
            self._send(passed_on)

    def _on_lease_over(self) -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(self._overdue_seconds, self._enforce_lease, list(self._held))

    def _enforce_lease(self, attempts: list[int]) -> None:
        """A launcher that hangs, say on a file system that was cut off too, ends no task."""
        overdue = any(not held.ended for held in filter(None, map(self._held.get, attempts)))
        if overdue and self._launcher:
            self._launcher.kill()

    def _remember(self, order: Order) -> None:
        """Keep what a new launcher, or a new session, will need to know of an order."""
        match order:
            case orders.Define(_, _, forget_others):
                self._definitions = [order] if forget_others else [*self._definitions, order]
            case orders.Input(question, _, _) | orders.Execute(question, _, _):
                self._questions.add(question)
            case orders.PassBarrier(attempt, _) if held := self._held.get(attempt):
                held.reports = [r for r in held.reports if type(r[1]) is not orders.EnterBarrier]

    def _send(self, batch: list[Order]) -> None:
        if self._launcher:
            self._launcher.send(batch)
        else:
            self._backlog += batch

    def _receive(self, reports: list[Report]) -> None:
        if reports and type(first := reports[0]) is orders.Noted:
            self.log.write(*map(Note._make, first.notes))
            return
        for report in reports:
            if type(report) is orders.Answer:
                self._questions.discard(report.question)
            elif held := self._held.get(report[0]):  # type: ignore[arg-type]
                held.reports.append((next(self._numbers), report))
                if type(report) is orders.Started:
                    held.started_at = report.at
                elif type(report) is orders.Ended:
                    self._on_ended(held, report)
                elif type(report) is orders.OutputBegan:
                    held.segment = report.segment
                elif type(report) is orders.Returned:
                    del self._held[report.attempt]
        self._report(reports)

    def _on_ended(self, held: _Kept, report: orders.Ended) -> None:
        held.ended = True
        if successor := self._held.get(report.successor):
            successor.allocation = held.allocation
        if held.segment:
            self._output.sync_soon(held.segment)

    async def _start_launcher(self) -> None:
        prefix = f"{self._launcher_settings.segment_prefix}-{next(self._numbers)}"
        launcher = LauncherProcess(self._launcher_settings._replace(segment_prefix=prefix))
        await launcher.connect()
        self._launcher = launcher
        backlog, self._backlog = self._backlog, []
        self._send(backlog)
        if self._closing:
            launcher.disconnect()

    async def _keep_launcher(self) -> None:
        while launcher := self._launcher:
            await launcher.listen(self._receive, self._hung_seconds)
            self._launcher = None
            self._backlog = [*self._definitions, *([self._lease] if self._lease else [])]
            await self._clear_up_after(launcher)
            if not self._closing:
                await asyncio.sleep(RESTART_PAUSE_SECONDS)
            if not self._closing:
                await self._start_launcher()

    async def _clear_up_after(self, launcher: LauncherProcess) -> None:
        """Kill its tasks, and only then report them lost. Orders that come meanwhile are kept."""
        attempts, questions = list(self._held), list(self._questions)
        if self._closing:
            self._note_stuck(launcher.reap(EXIT_SECONDS).stuck)
        else:
            if launcher.is_hung:
                silence = format_duration(self._hung_seconds)
                self.log.note("launcher-hung", f"pid {launcher.pid} was silent for {silence}")
            ended = await asyncio.to_thread(launcher.reap, self._launcher_settings.stuck_seconds)
            self.log.note("launcher-lost", ended.description)
            self._note_stuck(ended.stuck)
        fate = "hung" if launcher.is_hung else "died"
        reason = f"the launcher on {self._launcher_settings.node} {fate}"
        unanswered = [orders.Answer(question, None) for question in questions]
        self._receive([*unanswered, *self._losses(attempts, reason)])

    def _note_stuck(self, pids: list[int]) -> None:
        if pids:
            self.log.note("process-stuck", f"SIGKILL has not ended {describe_processes(pids)}")

    def _losses(self, attempts: list[int], reason: str) -> Iterator[Report]:
        now = time.monotonic() + (self._lease.clock_offset if self._lease else 0)
        for held in filter(None, map(self._held.get, attempts)):
            attempt = held.launch.attempt
            if held.started_at is None and held.allocation is None:
                yield orders.Returned(attempt)
            elif not held.ended:
                if held.started_at is None:  # it had a slot, and may be what killed the launcher
                    yield orders.Started(attempt, now)
                yield orders.Ended(attempt, now, INTERRUPTED, reason=reason)
