"""An instance's life as its leader sees it: it opens, works until done or stopped, and closes."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable

from nestor.broker.core.child import elastic, own_grant
from nestor.broker.core.jobs import admission, control, reasons
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.nodes import members, recovery
from nestor.broker.leader.loop import Leader
from nestor.broker.leader.parent_link import ParentLink
from nestor.protocol.errors import NestorError, StorageError
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.leader_channel import Finished
from nestor.protocol.states import WORK_LEFT
from nestor.storage.epoch import Inheritance
from nestor.storage.jobs.totals import read_totals
from nestor.storage.resuming import resume_advice

JOIN_SECONDS = 60.0
SAVE_SECONDS = 3.0  # how long a stopping instance keeps trying a disk that fails


class Lifecycle:
    def __init__(self, leader: Leader, inheritance: Inheritance, parent: ParentLink | None) -> None:
        self._leader = leader
        self._state = leader.state
        self._stopped_by_command = False
        self._out_of_time = False
        self.parent = parent
        self.command = inheritance.command
        self.started_at = inheritance.started_at
        self.end_time = leader.plan.end_time
        if self.end_time is not None:
            self.set_horizon(leader.settings.stop_time(self.started_at, self.end_time))

    def set_horizon(self, horizon: float | None) -> None:
        self._state.dispatcher.horizon = horizon
        if horizon is not None:
            self._state.at(horizon, self._check_time)

    def _check_time(self) -> None:
        horizon = self._state.dispatcher.horizon
        if horizon is not None and self._state.now >= horizon and not self._state.stopping:
            self._out_of_time = True
            self.stop("the instance reached its end")

    async def open(self, inheritance: Inheritance, *, is_restart: bool) -> None:
        leader, state, roll_call = self._leader, self._state, self._leader.roll_call
        await self._wait(lambda: not roll_call.earlier, leader.settings.expiry_seconds)
        if not is_restart and not await self._wait(lambda: not roll_call.expected, JOIN_SECONDS):
            raise NestorError(
                f"{compress(sorted(roll_call.expected))} did not join within {JOIN_SECONDS:.0f} s; "
                f"see {leader.state_dir.logs}, and try --interface"
            )
        leader.now()
        order = {node: rank for rank, node in enumerate((leader.plan.node, *leader.plan.expected))}
        for node in sorted(roll_call.heard, key=lambda node: order.get(node, len(order))):
            leader.enrol(roll_call.heard[node][0])
        members.update_graph(state)
        admission.admit(state, inheritance.intake)
        inheritance.intake.jobs.clear()
        recovery.adopt(state, roll_call.censuses, inheritance.grants)
        recovery.settle_bound(state, inheritance.clients)
        leader.service.bound_jobs.inherit(inheritance.clients)
        state.open = True
        for vertex, reports in roll_call.heard.values():
            leader.apply_reports(vertex, reports)
        roll_call.heard.clear()
        if state.stopping:
            control.stop(state, "the instance was stopped")
        self.save_description()
        with contextlib.suppress(StorageError):  # it is open, and paused until there is room
            await leader.commit()

    async def _wait(self, condition: Callable[[], object], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._leader.until(lambda: condition() or self._state.stopping)
                return True
        return False

    def command_ended(self, status: int) -> None:
        # One that ends while the instance stops was cut off, whatever it says.
        if self.command.status is None and not self._state.stopping:
            self.command = self.command._replace(status=status)
            self._state.changes.rows.facts["command"] = self.command
            self._state.changes.urgent = True
            self._leader.wake()

    def stop(self, reason: str, *, by_signal: bool = False, by_command: bool = False) -> None:
        if not self._state.stopping:
            self._leader.now()
            if by_command:
                self._stopped_by_command = True
                self.command_ended(0)
            control.stop(self._state, reason, by_signal=by_signal)
            self._leader.wake()

    async def work(self) -> Finished:
        leader, state = self._leader, self._state
        await leader.until(lambda: state.stopping or self._is_done())
        stopped = state.stopping
        self.stop("nothing more can run")
        if stopped and self.parent and await self.parent.was_cancelled():
            leader.now()
            for job in list(state.jobs.values()):
                cancel(state, job, None, "its instance was cancelled")
            self.command = self.command._replace(status=self.command.status or 0)
        leader.wake()
        await leader.until(lambda: not state.attempts)
        try:
            return await self._close(stopped)
        except StorageError as error:
            return Finished(WORK_LEFT, f"{error}, then resume", self._stopped_by_command)

    def _is_done(self) -> bool:
        state, settings = self._state, self._leader.settings
        if state.attempts or self.command.status is None or settings.keep_alive:
            return False
        if not self._leader.journal.idle or reasons.can_advance(state):
            return False
        if settings.listen and settings.parent_job is None:  # nodes may yet join
            return state.dispatcher.blocked() is None
        if state.tenant is None or not state.jobs:
            return True
        return own_grant.is_at_rest(state) and not elastic.wants_more(state)

    async def _close(self, stopped: bool) -> Finished:
        leader, state = self._leader, self._state
        await self._save()
        totals = await leader.journal.read(read_totals)
        left = len(state.jobs)
        whole_seconds = (state.dispatcher.horizon or 0) - self.started_at
        self._out_of_time |= not stopped and reasons.needs_more_time(state, whole_seconds)
        cut_off = self.command.status is None
        resume = resume_advice(leader.state_dir)
        if (stopped and (left or cut_off)) or (left and (self._out_of_time or self._lost_nodes)):
            what = f"{_jobs(left)} unfinished" if left else "COMMAND cut off"
            status, message = WORK_LEFT, f"stopped with {what}; {resume}"
        elif self.command.status:
            status, message = self.command.status, None
        elif totals.with_failures and not leader.settings.ignore_failures:
            cure = "`nestor status --state failed`" + " for any not purged" * bool(totals.purged)
            status, message = 1, f"{_jobs(totals.with_failures)} failed; see {cure}"
        elif left:
            job = next(iter(state.jobs.values()))
            state.stopping = False
            reason = reasons.explain(state, job).reason
            state.stopping = True
            status, message = 1, f"{_jobs(left)} cannot run here (job {job.id}: {reason})"
        else:
            status, message = 0, None
        leader.now()
        state.record("instance-ended", f"exit status {status}")
        state.changes.rows.facts |= {"brokers": (), "finished": status != WORK_LEFT}
        self.save_description()
        await self._save()
        if self.parent and self._out_of_time:
            await self.parent.report_out_of_time()
        return Finished(status, message, self._stopped_by_command)

    @property
    def _lost_nodes(self) -> list[str]:
        return [name for name, member in self._state.members.items() if member.is_lost]

    async def _save(self) -> None:
        deadline = self._leader.now() + SAVE_SECONDS
        while self._state.changes or not self._leader.journal.idle:
            try:
                await self._leader.commit()
            except StorageError:
                if self._leader.now() > deadline:
                    raise
                await asyncio.sleep(0.2)

    def save_description(self) -> None:
        """For those who read the instance after it has ended."""
        dispatcher = self._state.dispatcher
        self._state.changes.rows.facts |= {
            "info": self.info(),
            "resources": dispatcher.usage(),
            "graph": dispatcher.graph.pack(),
        }

    def info(self) -> dict[str, object]:
        leader, state = self._leader, self._state
        failure = leader.journal.failure
        return {
            "uri": leader.state_dir.uri(),
            "state_dir": str(leader.state_dir.path),
            "state": "stopping" if state.stopping else "running" if state.open else "starting",
            "epoch": state.epoch,
            "pid": os.getpid(),
            "supervisor_pid": os.getppid(),
            "host": socket.gethostname(),
            "depth": leader.settings.depth,
            "nodes": [node.name for node in state.dispatcher.graph.nodes],
            "lost_nodes": self._lost_nodes,
            "drained": state.drained,
            **state.dispatcher.plugins,
            "started_at": self.started_at,
            "end_time": self.end_time,
            "health": str(failure) if failure else state.plugin_fault,
        }


def _jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"
