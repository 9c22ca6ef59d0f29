"""What happens when jobs ask more of an edge than it carries (Herbein et al., 2016).

Each node of a job sends a steady stream, and the streams share a full edge max-min fairly. A job
computes for the fraction of the time that its worst-served stream gets of its rate, and so its
other streams slow down alike.
"""

from collections import Counter, defaultdict
from math import inf

from nestor.resources.allocation import IO, Account
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins import Running


class Contention:
    def __init__(self, machine: ResourceGraph) -> None:
        self._capacities = {
            Account(edge.source, target=edge.target): edge.bandwidth
            for edge in machine.edges
            if edge.bandwidth is not None
        }
        for name in machine.filesystems:
            if IO in (pools := machine.vertices[name].pools):
                self._capacities[Account(name, IO)] = pools[IO]
        self._rates: dict[Running, float] = {}  # bytes a second from each node
        self._users: defaultdict[Account, dict[Running, int]] = defaultdict(dict)
        self._asked: Counter[Account] = Counter()
        self._overdrawn: dict[Account, None] = {}

    def add(self, run: Running) -> None:
        if rate := sum(rate for _, rate in run.job.demand.shape.io):
            self._rates[run] = rate / len(run.allocation.parts)
            for account, amount in run.allocation.charges.items():
                if account in self._capacities:
                    self._users[account][run] = amount
                    self._charge(account, amount)

    def remove(self, run: Running) -> None:
        if self._rates.pop(run, None):
            for account in run.allocation.charges:
                if account in self._capacities:
                    self._charge(account, -self._users[account].pop(run))

    def speeds(self) -> dict[Running, float]:
        """The fraction of its rate that each run gets, for those that cross an overdrawn edge.

        All streams rise together. Those behind the first edge to fill stay there; the rest go on.
        """
        speeds: dict[Running, float] = {}
        levels = {account: self._level(account, speeds) for account in self._overdrawn}
        while levels:
            account = min(levels, key=levels.__getitem__)
            # Settling others only raises an edge's level, so only the lowest has to be up to date.
            if (level := self._level(account, speeds)) > levels[account]:
                levels[account] = level
                continue
            del levels[account]
            for run in self._users[account]:
                speeds.setdefault(run, min(1.0, level / self._rates[run]))
        return speeds

    def _level(self, account: Account, settled: dict[Running, float]) -> float:
        """The rate a node at which the streams that are still rising fill an account."""
        users, rates = self._users[account], self._rates
        rising = sorted((run for run in users if run not in settled), key=rates.__getitem__)
        room = self._capacities[account] - sum(settled.get(run, 0) * users[run] for run in users)
        streams = sum(users[run] / rates[run] for run in rising)
        for run in rising:
            if rates[run] * streams > room:
                return room / streams
            room -= users[run]
            streams -= users[run] / rates[run]
        return inf

    def _charge(self, account: Account, amount: int) -> None:
        self._asked[account] += amount
        if self._asked[account] > self._capacities[account]:
            self._overdrawn[account] = None
        else:
            self._overdrawn.pop(account, None)
