"""A root instance in simulated time, for tests of what the core decides.

    def test_a_dependent_waits(simulated):
        cluster = simulated(nodes=2, cores=4)
        first = cluster.client.submit(["sleep", "3600"])
        second = cluster.client.submit(["true"], dependency=first)
        assert second.wait().started_at >= first.status().ended_at

The client is the real one, and the core is validated after every event. The commands are those of
`world.PROGRAMS`, and any that a test adds with `program`. They write no output and no files.
"""

import time

from nestor.protocol.settings import Settings
from support.scheduling import flat
from support.simulation.clients import Call, connect
from support.simulation.leaders import Instance
from support.simulation.nodes import Broker
from support.simulation.world import World

SETTINGS = Settings("/simulated", lease_seconds=4, grace_seconds=1, remote_command=True)


class Cluster:
    def __init__(self, machine=None, *, nodes=1, cores=4, seed=0, now=None, **settings):
        """The nodes are n0, n1 and so on. `settings` are those of `Settings`, as `time_limit`."""
        self.world = World(machine or flat(nodes, cores), seed, time.time() if now is None else now)
        self.world.is_calm = True
        self.root = Instance(self.world, SETTINGS.state_dir)
        self._settings = SETTINGS._replace(**settings)
        self.start()

    def close(self):
        for instance in self.world.instances.values():
            instance.database.close()

    # Time

    @property
    def now(self):
        return self.world.now

    def run(self, seconds):
        self.world.run(seconds)

    def run_until(self, condition):
        """Checked after every step, so it must not use a client. Returns what it returned."""
        return self.world.run_until(condition)

    def meanwhile(self, function):
        """Begin `function(client)` with an asynchronous client, and return its `Call`."""
        return Call(self.root, function)

    # Tasks

    def program(self, function):
        """A decorator. The function gets a `Task`, and returns its seconds and its exit code."""
        self.world.programs[function.__name__] = function
        return function

    def tasks(self, job=None):
        """All that have started, in order: of any instance, or those of a root's job or element."""
        tasks = self.world.tasks
        if job is None:
            return list(tasks)
        own = [task for task in tasks if task.broker.instance.home is self.root]
        return [task for task in own if str(job) in (task.job, task.id)]

    def running_tasks(self, job=None):
        return [task for task in self.tasks(job) if task.is_running]

    def running(self, job):
        """Wait until a task of this job or element runs, and the leader knows."""
        task = self.run_until(lambda: next((t for t in self.tasks(job) if t.is_running), None))
        self.run(0.05)
        return task

    # The life of the instance

    def start(self, **settings):
        """Start a supervisor and its followers, with a client that stands in for COMMAND."""
        generation = self.world.random.randbytes(4).hex()
        first, *others = (node.name for node in self.world.machine.nodes)
        self.root.supervise(self._settings._replace(generation=generation, **settings), first)
        for node in others:
            self.join(node)
        self.client = connect(self.root)

    def command(self):
        """A client whose submits count as COMMAND's, so that a later `start` can repeat them."""
        return connect(self.root, as_command=True)

    def connect(self):
        return connect(self.root)

    def finish(self, status=0):
        """End COMMAND, and return the `Finished` of the instance."""
        self.client.end_command(status)
        return self.await_end()

    def await_end(self):
        self.run_until(lambda: self.root.last_word and not self.root.brokers)
        return self.root.last_word

    def resume(self, **settings):
        self.start(**{"resume": True, "keep_alive": True} | settings)

    def instance(self, job):
        """The `Instance` of a child, once its leader has opened it."""
        path = f"{self.root.path}/children/{str(job).replace('/', '/children/')}"
        instances = self.world.instances
        self.run_until(lambda: (i := instances.get(path)) and i.leader and i.leader.state.is_open)
        return instances[path]

    def child(self, job):
        """A client of a child, such as `3` or `3/1`."""
        return connect(self.instance(job))

    # Faults

    def broker(self, node, instance=None):
        """It can `crash`, `terminate`, or `disconnect` for a while."""
        return next(each for each in (instance or self.root).brokers if each.node == node)

    def join(self, node):
        Broker(self.root, node, self.root.supervisor.settings.generation)

    def crash_leader(self, instance=None):
        (instance or self.root).supervisor.crash_leader()

    def restart_leader(self, instance=None):
        """Crash it, and wait until the next has heard from the followers."""
        instance = instance or self.root
        self.crash_leader(instance)
        self.run_until(lambda: instance.leader and all(each.leader for each in instance.brokers))
        self.run(0.1)

    def hang_leader(self, instance=None):
        """It does nothing more, and its tasks run on."""
        (instance or self.root).leader.is_alive = False

    def lose_allocation(self):
        """Every process is killed at once."""
        self.root.supervisor.kill()
        for broker in list(self.root.brokers):
            broker.kill()
