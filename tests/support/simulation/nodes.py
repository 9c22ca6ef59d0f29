"""Brokers and their processes. A process that is killed takes all that it started with it."""

from functools import partial

from nestor.broker.node.launcher.standby import Lanes
from nestor.protocol import orders
from nestor.protocol.orders import Census, Ended, Held, Started
from nestor.protocol.settings import unpack_settings
from nestor.protocol.states import COMPLETED, FAILED, INTERRUPTED
from nestor.resources.allocation import Allocation
from support.tree_simulation.world import Wire


class Part:
    """What one attempt runs on one node."""

    def __init__(self, broker, launch):
        self.broker, self.launch = broker, launch
        self.allocation = launch.seat[0] if launch.seat else None
        self.reports = []
        self.started_at = None
        self.ended = self.is_dying = False
        self.lane = launch.lane
        self.process = None  # a child's supervisor or follower, or a malleable program
        self.uses = Allocation()

    def start(self, allocation):
        world, launch = self.broker.world, self.launch
        self.allocation, self.started_at = allocation, world.now
        self.broker.report(Started(launch.attempt, world.now))
        if launch.is_broker:
            settings = unpack_settings(bytes.fromhex(launch.argv[4].decode()))
            child = self.broker.instance.child(settings)
            if launch.argv[3].endswith(b"follower"):
                self.process = Broker(child, self.broker.node, settings.generation, self)
            else:
                self.process = child.supervise(settings, self)
            return
        whole = Allocation.unpack(allocation)
        is_first = whole.nodes[0] == self.broker.node
        if is_first or not launch.hosts_mpirun:
            self.uses = whole.on([self.broker.node])
            self.uses += whole - whole.on(whole.nodes) if is_first else Allocation()
            world.tasks[self], world.uses_more = None, True
            world.after(float(launch.argv[1]), partial(self.end, COMPLETED, 0))
            if launch.argv[0] == b"malleable":
                self.process = self.broker.instance.malleable(self)

    def terminate(self, grace_seconds):
        world = self.broker.world
        self.is_dying = True
        if self.process:
            self.process.terminate()
        seconds = grace_seconds if self.launch.is_broker else world.random.uniform(0, grace_seconds)
        world.after(seconds, partial(self.end, INTERRUPTED))

    def crash(self):
        self.end(FAILED, signal=9)

    def kill(self):
        self.ended = True
        self.broker.world.tasks.pop(self, None)
        if self.process:
            self.process.kill()

    def end(self, state, exit_code=None, signal=None):
        if self.ended:
            return
        self.kill()
        broker, now = self.broker, self.broker.world.now
        standby = broker.lanes.pass_seat(self.lane, now) if self.lane else None
        successor = standby[0].attempt if standby else 0
        state = INTERRUPTED if self.is_dying else state
        attempt = self.launch.attempt
        broker.report(Ended(attempt, now, state, exit_code, signal, "ended", successor=successor))
        if successor:
            broker.parts[successor].start(self.allocation)


class Broker:
    """A node of one instance: the leader's own, or a follower that looks for a leader."""

    def __init__(self, instance, node, generation, part=None):
        self.world, self.instance, self.node = instance.world, instance, node
        self.generation = generation
        self.parts = {}
        self.lanes = Lanes(self.report)
        self.is_alive = True
        self.leader = None
        self._part = part  # that it is, in its parent
        instance.brokers.append(self)
        self.world.after(self.world.delay(), self._seek)

    def _seek(self):
        if not self.is_alive or self.leader:
            return
        leader = self.instance.leader
        if not (leader and leader.generation == self.generation and leader.admit(self)):
            self.world.after(0.3, self._seek)
            return
        self.leader, self._up, self.down = leader, Wire(self.world), Wire(self.world)
        held = tuple(
            Held(*part.launch[:4], part.allocation, part.started_at, part.ended)
            for part in self.parts.values()
        )
        repeated = sorted(numbered for part in self.parts.values() for numbered in part.reports)
        batch = [Census(held), *(report for _, report in repeated)]
        self._up.send(partial(leader.on_reports, self, batch))

    def disconnect(self):
        if leader := self.leader:
            self.leader, self._up.is_cut, self.down.is_cut = None, True, True
            leader.on_silent(self)
            self.world.after(self.world.delay(), self._seek)

    def report(self, report):
        if type(report) is orders.Returned:
            del self.parts[report.attempt]
        elif part := self.parts.get(report.attempt):
            self.world.seen["reports"] += 1
            part.reports.append((self.world.seen["reports"], report))
        if self.leader:
            self._up.send(partial(self.leader.on_reports, self, [report]))

    def obey(self, batch):
        for order in batch:
            part = self.parts.get(getattr(order, "attempt", None))
            match order:
                case orders.Launch():
                    assert part is None or part.ended, "an attempt was launched twice on one node"
                    self._launch(order)
                case orders.Kill() if part and part.started_at is None:
                    self.lanes.withdraw(order.attempt)
                case orders.Kill() if part and not part.ended:
                    part.terminate(order.grace_seconds)
                case orders.Recall():
                    self.lanes.give_back()
                case orders.LeaveLane() if part and part.lane and not part.ended:
                    self.lanes.give_back()
                    self.lanes.pass_seat(part.lane, self.world.now)
                    part.lane = 0
                case orders.Synced(attempts):
                    for attempt in attempts:
                        self.parts.pop(attempt, None)

    def _launch(self, launch):
        part = self.parts[launch.attempt] = Part(self, launch)
        if launch.seat is None:
            self.lanes.stand_by((launch, {}), self.world.now)
            return
        if launch.lane:
            self.lanes.seat_taken(launch.lane)
        part.start(launch.seat[0])

    def terminate(self):
        self.world.after(self.world.delay(), self._sign_off)

    def _sign_off(self):
        if self.is_alive:
            leader = self.leader
            self._part.end(COMPLETED, 0)
            if leader:
                leader.on_gone(self, expected=True)

    def crash(self):
        self._part.crash() if self._part else self.kill()

    def kill(self):
        if self.is_alive:
            self.is_alive = False
            self.instance.brokers.remove(self)
            self.disconnect()
            for part in self.parts.values():
                part.kill()
            if leader := self.instance.leader:
                expiry_seconds = leader.state.settings.expiry_seconds
                self.world.after(expiry_seconds, partial(leader.on_gone, self, expected=False))
