"""The clock, the one source of chance, and wires that delay."""

import heapq
import random
from collections import Counter
from itertools import count

from support.scheduling import tree

MACHINE = tree(leaves=2, nodes=3, cores=4, uplink=100, licence=6, gpus=2, memory=16)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.seen = Counter()  # what has happened, to show that the runs reach it
        self.instances = {}  # by path
        self.tasks = {}  # the parts that are using resources
        self.stirred = set()  # the instances whose core or disk the step has touched
        self.uses_more = False  # whether some task took resources in the step
        self.is_calm = False
        self._steps = []
        self._numbers = count()

    def after(self, seconds, action):
        self.at(self.now + seconds, action)

    def at(self, moment, action):
        heapq.heappush(self._steps, (max(moment, self.now), next(self._numbers), action))

    def delay(self):
        """Mostly short, and now and then long enough for much else to happen meanwhile."""
        slow = not self.is_calm and self.random.random() < 0.1
        return self.random.uniform(0.001, 1.5 if slow else 0.02)

    def run(self, seconds, check):
        end = self.now + seconds
        while self._steps and self._steps[0][0] <= end:
            self.now, _, action = heapq.heappop(self._steps)
            action()
            self.seen["steps"] += 1
            check(self)
            self.stirred.clear()
            self.uses_more = False
        self.now = end


class Wire:
    """Delivers in order, until it is cut."""

    def __init__(self, world):
        self.is_cut = False
        self._world = world
        self._last = 0.0

    def send(self, deliver):
        self._last = max(self._last, self._world.now + self._world.delay())
        self._world.at(self._last, lambda: self.is_cut or deliver())
