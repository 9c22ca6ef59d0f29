"""The leader's shell: it feeds events to the core, and carries out the core's effects."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple

from nestor.broker.core import core
from nestor.broker.core.instance.opening import RollCall
from nestor.broker.core.jobs import commits, reports
from nestor.broker.core.model.state import Changes, State
from nestor.broker.core.nodes import members, recovery
from nestor.broker.node.agent import Node
from nestor.broker.ownership import OwnerLease
from nestor.broker.sites.bootstrap import Plan
from nestor.kvs.store import Store
from nestor.protocol.errors import StorageError
from nestor.protocol.orders import Answer, Census, Order, Report
from nestor.resources.graph import Vertex
from nestor.storage.broker_log import LEADER_LOG, BrokerLog
from nestor.storage.jobs.rows import Rows
from nestor.storage.journal import Journal
from nestor.storage.state_dir import StateDir

if TYPE_CHECKING:
    from nestor.broker.core.instance.finishing import Lifecycle
    from nestor.broker.leader.collector.collector import Collector
    from nestor.broker.leader.service import Service

# While work flows, results gather this long for one commit. No core waits for it.
COMMIT_SECONDS = 0.1
WORKER_COMMIT_SECONDS = 1.0  # the results of a fan-out count only once they are reported


class _Batch(NamedTuple):
    leader: "Leader"
    changes: Changes

    def write(self, database: sqlite3.Connection) -> None:
        self.changes.rows.write(database)

    def synced(self) -> None:
        self.leader.on_synced(self.changes)


class Leader:
    node: Node
    service: "Service"
    lifecycle: "Lifecycle"
    collector: "Collector"
    roll_call: RollCall

    def __init__(
        self,
        state: State,
        plan: Plan,
        database: sqlite3.Connection,
        tenure: OwnerLease,
        tasks: asyncio.TaskGroup,
        admit_node: Callable[[Vertex], Vertex],
    ) -> None:
        self.state = state
        self.settings = state.settings
        self.state_dir = StateDir(state.settings.state_dir)
        self.plan = plan
        self.log = BrokerLog(self.state_dir.logs / LEADER_LOG, plan.node)
        self.clock_offset = self.log.clock_offset = plan.clock_offset
        self.carry: Callable[[str, list[Order]], None] = lambda node, orders: None
        self.sync_listeners: list[Callable[[Rows], None]] = []
        self.is_owner = tenure.holds
        self.journal = Journal(
            database,
            self.state_dir.database,
            collect=self._collect,
            check_owner=tenure.check,
            settled=self._on_settled,
        )
        self.store = Store(self.journal, database)
        self._admit_node = admit_node
        self._tasks = tasks
        self._spawned: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._turn_is_due = False
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._conditions: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._job_waiters: defaultdict[int, set[asyncio.Future[None]]] = defaultdict(set)
        self._questions: defaultdict[str, dict[int, asyncio.Future[Any]]] = defaultdict(dict)

    def now(self) -> float:
        """Move the core to the present. Call this before every call into the core."""
        self.state.now = time.monotonic() + self.clock_offset
        return self.state.now

    def wake(self) -> None:
        """Let the core act on what has changed, once the events at hand are in."""
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self._turn)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Run a task until the leader ends. If it fails, so does the leader."""
        task = self._tasks.create_task(coroutine)
        self._spawned.add(task)
        task.add_done_callback(self._spawned.discard)
        return task

    def cancel_spawned(self) -> None:
        for task in self._spawned:
            task.cancel()

    async def commit(self) -> None:
        """Act on the changes so far, and return once they are synced."""
        self.wake()
        await self.journal.flush()

    # Waiting

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a cheap condition on the core. It is checked after every turn."""
        while not condition():
            future = self._loop.create_future()
            self._conditions[future] = condition
            try:
                await future
            finally:
                del self._conditions[future]

    async def next_sync_of(self, job: int) -> None:
        future = self._loop.create_future()
        self._job_waiters[job].add(future)
        try:
            await future
        finally:
            self._job_waiters[job].discard(future)
            if not self._job_waiters[job]:
                del self._job_waiters[job]

    async def ask(self, node: str, make_order: Callable[[int], Order]) -> Any:
        """A node's answer to an order; None if the node or its session is lost first."""
        member = self.state.members.get(node)
        if member is None or not member.present:
            return None
        question = self.state.new_id()
        future = self._questions[node][question] = self._loop.create_future()
        self.state.outbox[node].append(make_order(question))
        self.wake()
        try:
            return await future
        finally:
            self._questions[node].pop(question, None)

    # Events from the nodes

    def on_node_reports(self, vertex: Vertex, batch: list[Report]) -> None:
        self.now()
        if not self.state.open:
            self.roll_call.hear(vertex, batch)
        else:
            self.apply_reports(vertex, batch)
        self.wake()

    def apply_reports(self, vertex: Vertex, batch: list[Report]) -> None:
        state, node = self.state, vertex.name
        for report in batch:
            if type(report) is Census:
                self.enrol(vertex)
                self._drop_questions(node)
                recovery.reconcile(state, node, report)
            elif type(report) is Answer:
                future = self._questions[node].get(report.question)
                if future and not future.done():
                    future.set_result(report.body)
            elif node in state.members:
                reports.on_report(state, node, report)  # type: ignore[arg-type]

    def enrol(self, vertex: Vertex) -> None:
        members.arrive(
            self.state, vertex if vertex.name == self.plan.node else self._admit_node(vertex)
        )

    def on_node_silent(self, name: str, silent: bool) -> None:
        self.now()
        members.set_silent(self.state, name, silent)
        self.wake()

    def on_node_gone(self, name: str, reason: str, expected: bool) -> None:
        self.now()
        if not self.state.open:
            self.roll_call.strike(name)
        recovery.lose(self.state, name, reason, expected=expected)
        self._drop_questions(name)
        self.wake()

    def _drop_questions(self, node: str) -> None:
        for future in self._questions[node].values():
            if not future.done():
                future.set_result(None)

    # Effects

    def _turn(self) -> None:
        self._turn_is_due = False
        state = self.state
        self.now()
        core.advance(state)
        while state.outbox:
            node, orders = state.outbox.popitem()
            if node == self.plan.node:
                self.node.obey(orders)
            else:
                self.carry(node, orders)
        if state.changes:
            seconds = WORKER_COMMIT_SECONDS if self.settings.is_worker else COMMIT_SECONDS
            self.journal.commit_within(0 if state.changes.urgent else seconds)
        self._set_timer(state.wake_at)
        for future, condition in self._conditions.items():
            if not future.done() and condition():
                future.set_result(None)

    def _set_timer(self, moment: float | None) -> None:
        if moment is not None and (self._timer is None or moment < self._timer[0]):
            if self._timer:
                self._timer[1].cancel()
            delay = min(max(moment - self.state.now, 0.001), 3600)
            self._timer = (moment, self._loop.call_later(delay, self._on_timer))

    def _on_timer(self) -> None:
        self._timer = None
        self.wake()

    def _collect(self) -> _Batch | None:
        return _Batch(self, commits.collect(self.state)) if self.state.changes else None

    def on_synced(self, changes: Changes) -> None:
        self.now()
        commits.on_synced(self.state, changes)
        for listener in self.sync_listeners:
            listener(changes.rows)
        for job in changes.jobs.keys() & self._job_waiters.keys():
            for future in self._job_waiters[job]:
                if not future.done():
                    future.set_result(None)

    def _on_settled(self) -> None:
        failure: StorageError | None = self.journal.failure
        if failure and not self.state.paused:
            self.now()
            self.state.record("instance-paused", str(failure))
            self.log.note("storage-failed", str(failure))
        elif self.state.paused and not failure:
            self.log.note("storage-recovered", "results are saved again")
        self.state.paused = failure is not None
        self.wake()
