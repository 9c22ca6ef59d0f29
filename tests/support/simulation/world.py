"""The clock, the one source of chance, and wires that delay."""

import heapq
import math
import random
from collections import Counter
from itertools import count

LONGEST_WAIT_SECONDS = 20_000

# A program is given its task, and returns how long it runs and its exit code.
PROGRAMS = {
    "true": lambda task: (0.001, 0),
    "false": lambda task: (0.001, 1),
    "exit": lambda task: (0.001, int(task.argv[1])),
    "sleep": lambda task: (float(task.argv[1]), 0),
    "forever": lambda task: (math.inf, 0),
    "differ": lambda task: (0.001, int(task.argv[1] == task.argv[2])),  # fails if the words agree
    "flaky": lambda task: (0.001, int(task.attempt == 1)),  # fails in its first attempt
}


class World:
    def __init__(self, machine, seed, now=0.0):
        self.machine = machine
        self.random = random.Random(seed)
        self.now = now
        self.programs = dict(PROGRAMS)
        self.seen = Counter()  # what has happened, to show that the runs reach it
        self.instances = {}  # by path
        self.tasks = []  # all that have started
        self.running = {}  # the tasks that are using resources
        self.stirred = set()  # the instances whose core or disk the step has touched
        self.uses_more = False  # whether some task took resources in the step
        self.is_calm = False
        self.rewrite_seconds = 0.0  # that it takes to write an array's shared files anew
        self.check = lambda world: None  # after every step
        self._steps = []
        self._numbers = count()

    def after(self, seconds, action):
        self.at(self.now + seconds, action)

    def soon(self, action):
        self.after(self.delay(), action)

    def at(self, moment, action):
        if moment != math.inf:
            heapq.heappush(self._steps, (max(moment, self.now), next(self._numbers), action))

    def delay(self):
        """Mostly short, and now and then long enough for much else to happen meanwhile."""
        slow = not self.is_calm and self.random.random() < 0.1
        return self.random.uniform(0.001, 1.5 if slow else 0.02)

    def run(self, seconds):
        end = self.now + seconds
        while self._step(end):
            pass
        self.now = end

    def run_until(self, condition):
        end = self.now + LONGEST_WAIT_SECONDS
        while not (result := condition()):
            assert self._step(end), "what the test waits for never happens"
        return result

    def _step(self, end):
        if not self._steps or self._steps[0][0] > end:
            return False
        self.now, _, action = heapq.heappop(self._steps)
        action()
        self.seen["steps"] += 1
        self.check(self)
        self.stirred.clear()
        self.uses_more = False
        return True


class Wire:
    """Delivers in order, until it is cut."""

    def __init__(self, world):
        self.is_cut = False
        self._world = world
        self._last = 0.0

    def send(self, deliver):
        self._last = max(self._last, self._world.now + self._world.delay())
        self._world.at(self._last, lambda: self.is_cut or deliver())
