"""Brokers and their tasks. A process that is killed takes all that it started with it."""

import math
import os
from functools import partial

from nestor.broker.core.events import NodeReported
from nestor.broker.node.launcher.standby import STALL_SECONDS, StandbyQueues
from nestor.protocol import orders
from nestor.protocol.orders import Ended, HeldPart, Inventory, Started
from nestor.protocol.settings import unpack_settings
from nestor.protocol.states import COMPLETED, FAILED, INTERRUPTED, TIMEOUT
from nestor.resources.allocation import Allocation
from support.simulation.world import Wire


class Task:
    """What one attempt runs on one node, however many processes that would be."""

    def __init__(self, broker, launch):
        self.broker, self.world, self.launch = broker, broker.world, launch
        self.node = broker.node
        self.argv = list(map(os.fsdecode, launch.argv))
        self.env = {os.fsdecode(k): os.fsdecode(v) for k, v in launch.variables.items()}
        self.job = self.env["NESTOR_JOB_ID"]
        self.index = (
            int(self.env["NESTOR_ARRAY_INDEX"]) if "NESTOR_ARRAY_INDEX" in self.env else None
        )
        self.id = self.job if self.index is None else f"{self.job}_{self.index}"
        self.attempt = launch.number
        self.stood_by = launch.slot is None
        self.signals = []  # the time and number of each
        self.input = []  # the pieces
        self.started_at = self.ended_at = None
        self.process = None  # a child's supervisor or follower, or what a program puts here
        self.uses = Allocation()
        self.slot, self.standby_queue = launch.slot, launch.standby_queue
        self.reports = []
        self._killed_as = None
        self._time_limit = launch.time_limit

    def __repr__(self):
        return f"<task of {self.id} on {self.node}>"

    @property
    def is_running(self):
        return self.started_at is not None and self.ended_at is None

    def start(self, slot):
        world, launch = self.world, self.launch
        self.slot, self.started_at = slot, world.now
        self.broker.report(Started(launch.attempt, world.now))
        self.set_limit(launch.time_limit)
        if launch.is_broker:
            self._start_broker()
            return
        whole = Allocation.unpack(slot[0])
        is_first = whole.nodes[0] == self.node
        if is_first or not launch.hosts_mpirun:
            self.uses = whole.on([self.node])
            self.uses += whole - whole.on(whole.nodes) if is_first else Allocation()
            world.tasks.append(self)
            world.seen["stood by"] += self.stood_by
            world.seen["ran in a fan-out"] += self.broker.instance.home is not self.broker.instance
            world.running[self], world.uses_more = None, True
            seconds, exit_code = world.programs[self.argv[0]](self)
            world.after(seconds, partial(self.exit, exit_code))

    def _start_broker(self):
        settings = unpack_settings(bytes.fromhex(self.argv[4]))
        child = self.broker.instance.child(settings)
        if self.argv[3].endswith("follower"):
            self.process = Broker(child, self.node, settings.generation, self)
        else:
            settings = settings._replace(command=self.launch.argv[5:])
            self.process = child.supervise(settings, self.node, self)

    def exit(self, exit_code=0, **details):
        self.end(FAILED if exit_code else COMPLETED, exit_code, **details)

    def crash(self):
        self.end(FAILED, signal=9)

    def set_limit(self, time_limit):
        self._time_limit = time_limit
        if time_limit is not None:
            self.world.at(self.started_at + time_limit, partial(self._on_limit, time_limit))

    def _on_limit(self, time_limit):
        if time_limit == self._time_limit and self.is_running:
            self.world.seen["time limits"] += 1
            self.terminate(self.broker.grace_seconds, TIMEOUT)

    def terminate(self, grace_seconds, outcome=INTERRUPTED):
        self._killed_as = self._killed_as or outcome
        if self.process:
            self.process.terminate()
        if not self.launch.is_broker:
            grace_seconds = self.world.random.uniform(0, grace_seconds)
        self.world.after(grace_seconds, partial(self.end, FAILED, signal=15))

    def kill(self):
        self.ended_at = self.ended_at or self.world.now
        self.world.running.pop(self, None)
        if self.process:
            self.process.kill()

    def end(self, state, exit_code=None, **details):
        if self.ended_at is not None:
            return
        self.kill()
        broker, now = self.broker, self.world.now
        standby = broker.standby.pass_slot(self.standby_queue, now) if self.standby_queue else None
        successor = standby[0].attempt if standby else 0
        state = self._killed_as or state
        reasons = {TIMEOUT: "it reached its time limit", FAILED: f"exit status {exit_code}"}
        report = Ended(self.launch.attempt, now, state, exit_code, reason=reasons.get(state))
        broker.report(report._replace(successor=successor, **details))
        if successor:
            broker.tasks[successor].start(self.slot)


class Broker:
    """A node of one instance: the leader's own, or a follower that looks for a leader."""

    def __init__(self, instance, node, generation, task=None):
        self.world, self.instance, self.node = instance.world, instance, node
        self.generation = generation
        self.tasks = {}  # by attempt
        self.standby = StandbyQueues(self.report)
        self.is_alive = True
        self.is_refusing = False  # as a launcher is that has got SIGTERM
        self.leader = None
        self.grace_seconds = math.inf
        self._task = task  # that it is, in its parent
        self._watches = False
        instance.brokers.append(self)
        self.world.soon(self._seek)

    def _seek(self):
        if not self.is_alive or self.leader:
            return
        leader = self.instance.leader
        if not (leader and leader.generation == self.generation and leader.admit(self)):
            self.world.after(0.3, self._seek)
            return
        self.leader, self._up, self.down = leader, Wire(self.world), Wire(self.world)
        self.grace_seconds = leader.state.settings.grace_seconds
        held = tuple(
            HeldPart(
                *task.launch[:4],
                task.slot and task.slot[0],
                task.started_at,
                task.ended_at is not None,
                task.launch.collected,
            )
            for task in self.tasks.values()
        )
        numbered = sorted(each for task in self.tasks.values() for each in task.reports)
        self._up.send(partial(leader.on_session, self, Inventory(held), [r for _, r in numbered]))

    def disconnect(self, seconds=0):
        """Break its session, and begin the next after so long."""
        if leader := self.leader:
            self.leader, self._up.is_cut, self.down.is_cut = None, True, True
            leader.on_silent(self)
            self.world.after(seconds + self.world.delay(), self._seek)

    def report(self, report):
        if type(report) is orders.Returned:
            del self.tasks[report.attempt]
        elif task := self.tasks.get(getattr(report, "attempt", None)):
            self.world.seen["reports"] += 1
            task.reports.append((self.world.seen["reports"], report))
        if self.leader:
            self._up.send(partial(self.leader.post, NodeReported(self.node, [report])))

    def obey(self, batch):
        for order in batch:
            self.world.seen[type(order).__name__] += 1
            task = self.tasks.get(getattr(order, "attempt", None))
            is_running = task is not None and task.is_running
            match order:
                case orders.Launch():
                    assert not task or task.ended_at, "an attempt was launched twice on one node"
                    self._launch(order)
                case orders.Kill() if is_running:
                    task.terminate(order.grace_seconds)
                case orders.Kill():
                    self.standby.withdraw(order.attempt)
                case orders.Signal() if is_running:
                    task.signals.append((self.world.now, order.number))
                case orders.Limit() if is_running:
                    task.set_limit(order.time_limit)
                case orders.Input() if is_running:
                    task.input.append(order.data)
                    self.report(orders.Answer(order.question, True))
                case orders.ReturnStandby():
                    self.standby.give_back()
                case orders.KeepSlot() if is_running and task.standby_queue:
                    self.standby.give_back()
                    self.standby.pass_slot(task.standby_queue, self.world.now)
                    task.standby_queue = 0
                case orders.Synced(attempts):
                    for attempt in attempts:
                        self.tasks.pop(attempt, None)

    def _launch(self, launch):
        task = self.tasks[launch.attempt] = Task(self, launch)
        if self.is_refusing:
            self.report(orders.Returned(launch.attempt))
        elif launch.slot is None:
            self.standby.stand_by((launch, {}), self.world.now)
            self._watch_for_stall()
        else:
            if launch.standby_queue:
                self.standby.slot_taken(launch.standby_queue)
            task.start(launch.slot)

    def _watch_for_stall(self):
        def check():
            self._watches = False
            if self.is_alive:
                self.standby.give_back(stalled_before=self.world.now - STALL_SECONDS)
                self._watch_for_stall()

        if not self._watches and self.standby.next_stall() < math.inf:
            self._watches = True
            self.world.at(self.standby.next_stall() + 0.001, check)

    def terminate(self):
        self.world.soon(self._sign_off)

    def _sign_off(self):
        if self.is_alive:
            leader = self.leader
            self._task.exit(0) if self._task else self.kill()
            if leader:
                leader.on_gone(self, expected=True)

    def crash(self):
        self._task.crash() if self._task else self.kill()

    def kill(self):
        if self.is_alive:
            self.is_alive = False
            self.instance.brokers.remove(self)
            self.disconnect()
            for task in self.tasks.values():
                task.kill()
            if leader := self.instance.leader:
                expiry_seconds = leader.state.settings.expiry_seconds
                self.world.after(expiry_seconds, partial(leader.on_gone, self, expected=False))
