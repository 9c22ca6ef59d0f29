"""Users who do anything at any time, processes that die, and then a calm in which all settles."""

import contextlib
import math
from functools import partial

from nestor.protocol import operations
from nestor.protocol.errors import NestorError
from nestor.protocol.holdings import NOTHING
from nestor.protocol.shape import Shape
from nestor.protocol.spec import ChildSpec, Dependency, JobSpec, digest, pack_spec
from nestor.protocol.wire import pack
from nestor.resources.graph import ResourceGraph
from nestor.resources.summary import everything
from support.simulation import rules
from support.simulation.clients import Connection
from support.simulation.cluster import Cluster
from support.simulation.rules import MACHINE

ENVIRONMENT = pack({})
NODE = Shape(nodes=1, exclusive=True)
WITH_CORES = [
    *(Shape(), Shape(), Shape(2), Shape(3), NODE, NODE, Shape(2, 2, exclusive=True)),
    *(Shape(gpus_per_task=0.5, memory_per_task=2), Shape(pools=(("licence", 1),), io=(("", 20),))),
]
AMOUNTS = [
    NOTHING._replace(**amount)
    for amount in ({"gpus_per_task": 1}, {"pools": (("licence", 2),)}, {"io": (("", 30),)})
]
# How often users do each thing. A history has one of these sets of users.
TREE = {"submit": 6, "batch": 3, "grow": 6, "shrink": 5, "resize_job": 3}
JOBS = {"submit": 4, "chain": 4, "fan_out": 2, "run": 3, "batch": 0.5, "control": 5, "drain": 0.5}
FAN_OUTS = {"fan_out": 10, "control": 1}


def simulate(seed, seconds=60, users=TREE):
    """Returns the counts of what happened. A broken rule raises AssertionError."""
    cluster = Cluster(MACHINE, seed=seed, now=1.0, keep_alive=True, time_limit=20_000)
    world, chaos = cluster.world, Chaos(cluster, users)
    world.check = rules.check
    try:
        world.run(seconds)
        world.is_calm = True
        world.run(60)
        _await_rest(world, chaos.users)
        Connection(cluster.root).call(operations.cancel(jobs=None))
        world.run(30)
        cluster.client.undrain([node.name for node in MACHINE.nodes])
        rules.check_empty(world, cluster.root)
        rules.check_results(world, cluster.root, chaos.acknowledged)
    except Exception as error:
        error.add_note(f"seed {seed}, at {world.now:.3f} s")
        raise
    finally:
        cluster.close()
    return world.seen


def _await_rest(world, users):
    """Work that was left over may still cause a change now and then, but not for ever."""
    for _ in range(10):
        with contextlib.suppress(AssertionError):
            return rules.check_settled(world, users)
        world.run(7)
    return rules.check_settled(world, users)


class Malleable:
    """A program that uses all that it is told of on its first node, and acknowledges."""

    def __init__(self, task):
        self._connection, self._task = Connection(task.broker.instance), task
        self._await(0)

    def _await(self, version):
        request = operations.holdings(attempt=self._task.launch.attempt, after=version)
        self._connection.call(request, self._adapt)

    def _adapt(self, holdings):
        if isinstance(holdings, NestorError):
            return
        task, held = self._task, everything(ResourceGraph.unpack(holdings.graph))
        task.uses = held - held.on(set(held.nodes) - {task.node})
        task.world.uses_more = True
        attempt, version = task.launch.attempt, holdings.version
        self._connection.call(operations.acknowledge(attempt=attempt, version=version))
        self._await(version)

    def terminate(self):
        """It goes on until it is killed."""

    def kill(self):
        self._connection.close()


class Chaos:
    def __init__(self, cluster, users):
        self.cluster, self.world, self.random = cluster, cluster.world, cluster.world.random
        self.users = []
        self.acknowledged = set()  # the root's jobs whose submit was answered
        faults = self.random.choice([0.1, 0.5, 1])
        weights = users | {"cancel": 0.5, "give_up": 0.5, "fill_disk": 0.3 * faults}
        weights |= {"crash_leader": 2 * faults, "crash_broker": 2 * faults}
        self._weights = weights | {"cut_session": faults, "resume": 0.1 * faults}
        self.world.is_calm = False
        self.world.programs |= {"malleable": self._malleable, "flaky": self._flaky}
        self._act()

    def _act(self):
        if self.world.is_calm:
            return
        self.world.after(self.random.expovariate(4), self._act)
        leaders = [each.leader for each in self.world.instances.values() if each.leader]
        if leaders := [leader for leader in leaders if leader.state.is_open]:
            (action,) = self.random.choices(list(self._weights), list(self._weights.values()))
            leader = self.random.choice(leaders)
            is_users = not leader.state.settings.is_worker or action.startswith(("crash", "cut"))
            getattr(self, action)(leader if is_users else leader.instance.home.leader or leaders[0])

    def _malleable(self, task):
        task.process = Malleable(task)
        return 15, 0

    def _flaky(self, task):
        return float(task.argv[1]), int(self.random.random() < 0.3)

    # Users

    def submit(self, leader):
        size, seconds = self.random.choice([(1, 8), (1, 2), (6, 1), (12, 0.02)])
        shape = self.random.choice(WITH_CORES)
        if self.random.random() < 0.2:
            self._submit(leader, JobSpec(shape, once=True), b"malleable", 0)
            return
        spec = JobSpec(
            shape,
            indexes=((1, size, 1),) if size > 1 else (),
            time_limit=self.random.choice([None, 10, 5]),
            retries=self.random.choice([0, 1]),
            output=self.random.choice([None, None, b"out"]),
        )
        self._submit(leader, spec, self.random.choice([b"sleep", b"flaky"]), seconds)

    def chain(self, leader, length=4, after=()):
        def add_link(job):
            if length > 1:
                kind = self.random.choice(["afterok", "afterany"])
                self.chain(leader, length - 1, (Dependency(kind, job),))

        spec = JobSpec(self.random.choice(WITH_CORES), dependencies=after)
        self._submit(leader, spec, b"flaky", self.random.choice([0.5, 3]), then=add_link)

    def fan_out(self, leader):
        if leader.instance.depth < 2 and not leader.inside.lender.fan_outs:
            widths = self.random.choice([(2,), (3,), (2, 2)])
            spec = JobSpec(indexes=((1, 80, 1),), fan_out=widths, priority=2)
            self._submit(leader, spec, b"sleep", self.random.choice([0.02, 0.5, 4]))

    def run(self, leader):
        """A job that is bound to its client, which stays for a while."""
        spec, stay_seconds = JobSpec(bound=True), self.random.uniform(0, 20)
        self._submit(leader, spec, b"sleep", math.inf, stay_seconds=stay_seconds)

    def batch(self, leader):
        depth = leader.instance.depth
        children = sum(bool(job.template.spec.child) for job in leader.state.jobs.values())
        if depth < 3 and children < (2 if depth < 2 else 1):
            shape = self.random.choice(WITH_CORES)
            maximum = self.random.choice([None, shape.tasks + 3])
            child = ChildSpec(self.random.choice(["easy", "fcfs"]), maximum=maximum)
            spec = JobSpec(shape, time_limit=8000 / 2**depth, child=child)
            self._submit(leader, spec, b"forever", 0)

    def _submit(self, leader, spec, program, seconds, then=lambda job: None, stay_seconds=0):
        instance, packed = (
            leader.instance,
            pack_spec(spec._replace(environment=digest(ENVIRONMENT))),
        )
        job = (0, [program, b"%f" % seconds], None, None)

        def on_reply(reply):
            if not isinstance(reply, NestorError):
                if instance is self.cluster.root:
                    self.acknowledged.add(reply[0].job)
                then(reply[0].job)

        request = operations.submit(blobs=[ENVIRONMENT], specs=[packed], jobs=[job])
        self._ask(leader, request, on_reply, stay_seconds)

    def control(self, leader):
        jobs = self._some_job(leader)
        if self.random.random() < 0.3:
            self._ask(leader, operations.hold(jobs=jobs))
            self.world.after(2, partial(self._ask, leader, operations.release(jobs=jobs)))
        elif self.random.random() < 0.5:
            request = operations.retry(jobs=None, states=("failed", "cancelled"))
            self._ask(leader, request, lambda ids: self.world.seen.update(retried=bool(ids)))
        else:
            changes = self.random.choice([{"priority": 1}, {"retries": 2}, {"max_running": 2}])
            self._ask(leader, operations.update(jobs=jobs, changes=changes))

    def drain(self, leader):
        if leader.instance is self.cluster.root:
            operation = self.random.choice([operations.drain, operations.undrain])
            self._ask(leader, operation(nodes=[MACHINE.nodes[1].name]))

    def cancel(self, leader):
        self._ask(leader, operations.cancel(jobs=self._some_job(leader)))

    def _some_job(self, leader):
        jobs = sorted(leader.state.jobs.keys() - leader.inside.lender.children())
        return [str(self.random.choice(jobs))] if jobs else []

    def grow(self, leader, job=None):
        timeout = self.random.choice([0, 2, 10])
        self._ask(leader, operations.grow(**self._change(), timeout=timeout, job=job))

    def shrink(self, leader):
        self._ask(leader, operations.shrink(**self._change(), force=self.random.random() < 0.6))

    def resize_job(self, leader):
        if jobs := [job.id for job in leader.state.jobs.values() if b"malleable" in job.argv]:
            job = str(self.random.choice(jobs))
            if self.random.random() < 0.5:
                self.grow(leader, job)
            else:
                self._ask(leader, operations.shrink(**self._change(), job=job))

    def _change(self):
        shape = self.random.choice([*WITH_CORES, *AMOUNTS, NOTHING])
        return {"shape": shape, "seconds": self.random.choice([60, 3000]) * (shape == NOTHING)}

    def _ask(self, leader, request, then=lambda reply: None, stay_seconds=0):
        def on_reply(reply):
            then(reply)
            self.world.after(stay_seconds, user.close)

        if leader.instance.supervisor:
            self.users.append(user := Connection(leader.instance))
            user.call(request, on_reply)

    def give_up(self, leader):
        if waiting := [user for user in self.users if user.unanswered]:
            self.random.choice(waiting).close()

    # Faults

    def fill_disk(self, leader):
        leader.instance.disk_is_full = True
        self.world.after(2, partial(setattr, leader.instance, "disk_is_full", False))

    def crash_leader(self, leader):
        leader.supervisor.crash_leader()

    def cut_session(self, leader):
        if followers := [each for each in leader.instance.brokers if each is not leader.own]:
            self.random.choice(followers).disconnect()

    def crash_broker(self, leader):
        broker = self.random.choice(leader.instance.brokers)
        if broker is not leader.own:
            broker.crash()
            if leader.instance is self.cluster.root:
                self.world.after(3, partial(self._replace, broker))
        elif leader.supervisor.task:
            leader.supervisor.task.crash()

    def resume(self, leader):
        self.cluster.lose_allocation()
        self.cluster.resume()

    def _replace(self, broker):
        if broker.generation == self.cluster.root.supervisor.settings.generation:
            self.cluster.join(broker.node)
