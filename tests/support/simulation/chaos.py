"""Users who do anything at any time, processes that die, and then a calm in which all settles."""

import contextlib
from functools import partial

from nestor.broker.core.jobs import admission
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.parent import requests
from nestor.broker.leader.handlers.specs import read_spec
from nestor.protocol.holdings import NOTHING
from nestor.protocol.settings import Settings
from nestor.protocol.shape import Shape
from nestor.protocol.spec import ChildSpec, Dependency, JobSpec, digest, pack_spec
from nestor.protocol.wire import pack
from nestor.storage.jobs.new_jobs import NewJob
from nestor.storage.jobs.submit import store
from support.tree_simulation import rules
from support.tree_simulation.clients import Client
from support.tree_simulation.instances import Instance
from support.tree_simulation.nodes import Broker
from support.tree_simulation.world import MACHINE, World

SETTINGS = Settings("/root", lease_seconds=4, grace_seconds=1)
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


def simulate(seed, seconds=60, *, chains=False):
    """Returns the counts of what happened. A broken rule raises AssertionError."""
    world = World(seed)
    chaos = Chaos(world, chains)
    try:
        world.run(seconds, rules.check)
        world.is_calm = True
        world.run(60, rules.check)
        _await_rest(world, chaos.users)
        for job in list(chaos.root.leader.state.jobs.values()):
            chaos.cancel(chaos.root.leader, job)
        world.run(20, rules.check)
        rules.check_empty(world, chaos.root)
    except Exception as error:
        error.add_note(f"seed {seed}, at {world.now:.3f} s")
        raise
    finally:
        for instance in world.instances.values():
            instance.database.close()
    return world.seen


def _await_rest(world, users):
    """Work that was left over may still cause a change now and then, but not for ever."""
    for _ in range(10):
        with contextlib.suppress(AssertionError):
            return rules.check_settled(world, users)
        world.run(7, rules.check)
    return rules.check_settled(world, users)


class Chaos:
    def __init__(self, world, chains):
        self.world, self.random = world, world.random
        self.root = Instance(world, SETTINGS.state_dir)
        self.users = []
        faults = self.random.choice([0.1, 0.5, 1])
        self._actions = {
            self.chain: 6 * chains,
            self.submit: 6,
            self.batch: 3,
            self.grow: 6,
            self.shrink: 5,
            self.resize_job: 3,
            self.cancel: 0.5,
            self.give_up: 0.5,
            self.crash_leader: 2 * faults,
            self.cut_session: faults,
            self.crash_broker: 2 * faults,
            self.resume: 0.1 * faults,
        }
        self._start_root()
        self._act()

    def _act(self):
        if self.world.is_calm:
            return
        self.world.after(self.random.expovariate(4), self._act)
        instances = self.world.instances.values()
        if leaders := [each.leader for each in instances if each.leader and each.leader.state.open]:
            (action,) = self.random.choices(list(self._actions), list(self._actions.values()))
            action(self.random.choice(leaders))

    # Users

    def submit(self, leader):
        size, seconds = self.random.choice([(1, 8), (1, 2), (6, 1), (12, 0.02)])
        shape = self.random.choice(WITH_CORES)
        if self.random.random() < 0.2:
            self._store(leader, JobSpec(shape, once=True), b"malleable", 15)
        else:
            spec = JobSpec(shape, indexes=((1, size, 1),) if size > 1 else ())
            self._store(
                leader, spec._replace(time_limit=self.random.choice([None, 10])), b"a", seconds
            )

    def chain(self, leader):
        shape, after = self.random.choice(WITH_CORES), ()
        for _ in range(4):
            spec = JobSpec(shape, dependencies=after)
            if job := self._store(leader, spec, b"a", self.random.choice([0.02, 0.5])):
                after = (Dependency(self.random.choice(["afterok", "afterany"]), job),)

    def batch(self, leader):
        depth = leader.instance.depth
        children = sum(bool(job.template.spec.child) for job in leader.state.jobs.values())
        if depth < 3 and children < (2 if depth < 2 else 1):
            shape = self.random.choice(WITH_CORES)
            maximum = self.random.choice([None, shape.tasks + 3])
            child = ChildSpec(self.random.choice(["easy", "fcfs"]), maximum=maximum)
            spec = JobSpec(shape, time_limit=8000 / 2**depth, child=child)
            self._store(leader, spec, b"child", 0)

    def _store(self, leader, spec, program, seconds):
        if leader.state.stopping or leader.state.dispatcher.refusal(spec.shape):
            return None
        checked = read_spec(pack_spec(spec._replace(environment=digest(ENVIRONMENT))))
        job = NewJob(checked, [program, b"%f" % seconds], None, None)
        blobs = {digest(ENVIRONMENT): ENVIRONMENT}
        accepted = store(leader.instance.database, leader.now(), [job], blobs, None)
        admission.admit(leader.state, accepted.intake)
        leader.wake()
        return accepted.jobs[0][0]

    def cancel(self, leader, job=None):
        if jobs := list(leader.state.jobs.values()):
            leader.now()
            cancel(leader.state, job or self.random.choice(jobs), None, "the user said so")
            leader.wake()

    def grow(self, leader, **job):
        self._ask(leader, requests.grow, timeout=self.random.choice([0, 2, 10]), **job)

    def shrink(self, leader):
        self._ask(leader, requests.shrink, force=self.random.random() < 0.6)

    def resize_job(self, leader):
        if jobs := [job.id for job in leader.state.jobs.values() if b"malleable" in job.argv]:
            job = str(self.random.choice(jobs))
            if self.random.random() < 0.5:
                self.grow(leader, job=job)
            else:
                self._ask(leader, requests.shrink, job=job)

    def _ask(self, leader, handler, **arguments):
        shape = self.random.choice([*WITH_CORES, *AMOUNTS, NOTHING])
        seconds = self.random.choice([60, 3000]) if shape == NOTHING else 0
        user = Client(leader.instance)
        self.users.append(user)
        user.call(handler, lambda _: user.close(), shape=shape, seconds=seconds, **arguments)

    def give_up(self, leader):
        if waiting := [user for user in self.users if user.outstanding]:
            self.random.choice(waiting).close()

    # Faults

    def crash_leader(self, leader):
        leader.supervisor.crash_leader()

    def cut_session(self, leader):
        if followers := [each for each in leader.instance.brokers if each is not leader.own]:
            self.random.choice(followers).disconnect()

    def crash_broker(self, leader):
        broker = self.random.choice(leader.instance.brokers)
        if broker is not leader.own:
            broker.crash()
            if leader.instance is self.root:
                self.world.after(3, partial(self._replace, broker))
        elif leader.supervisor.part:
            leader.supervisor.part.crash()

    def resume(self, leader):
        """The whole allocation is lost."""
        self.root.supervisor.kill()
        for broker in list(self.root.brokers):
            broker.kill()
        self._start_root()

    def _start_root(self):
        generation = self.random.randbytes(4).hex()
        self.root.supervise(SETTINGS._replace(generation=generation))
        for node in MACHINE.nodes[1:]:
            Broker(self.root, node.name, generation)

    def _replace(self, broker):
        if broker.generation == self.root.supervisor.settings.generation:
            Broker(self.root, broker.node, broker.generation)
