"""The multi-objective knapsack of BBSched: which jobs to start so that every resource is well used.

A selection is a bitset of jobs, and its use is the sum of their asks, one number a resource.
"""

from collections.abc import Iterable, Sequence
from operator import add, ge, le
from random import Random

from nestor.resources.bitsets import members

Use = tuple[float, ...]

CHROMOSOMES = 20
MUTATION_RATE = 0.0005  # of each gene
EXACT_UP_TO = 12  # jobs; so few have fewer selections than a genetic search would try


def pareto_set(asks: Sequence[Use], free: Use, generations: int, random: Random) -> dict[int, Use]:
    """The selections that fit and that no other one beats in every resource."""
    if len(asks) <= EXACT_UP_TO:
        return _undominated(_enumerate(asks, free))
    return _GeneticSearch(asks, free, random).run(generations)


def _enumerate(asks: Sequence[Use], free: Use) -> dict[int, Use]:
    by_use = {(0.0,) * len(free): 0}  # of equal selections, the one with the earliest jobs
    for job, ask in enumerate(asks):
        for use, selection in list(by_use.items()):
            more = tuple(map(add, use, ask))
            if all(map(le, more, free)):
                by_use.setdefault(more, selection | 1 << job)
    return {selection: use for use, selection in by_use.items()}


def _undominated(uses: dict[int, Use]) -> dict[int, Use]:
    front: dict[int, Use] = {}
    for selection in sorted(uses, key=lambda each: (uses[each], -each), reverse=True):
        if not any(all(map(ge, other, uses[selection])) for other in front.values()):
            front[selection] = uses[selection]
    return front


class _GeneticSearch:
    def __init__(self, asks: Sequence[Use], free: Use, random: Random) -> None:
        self.asks, self.free, self.random = asks, free, random
        self.uses: dict[int, Use] = {}  # of the selections that fit
        self.tried: set[int] = set()

    def run(self, generations: int) -> dict[int, Use]:
        jobs = range(len(self.asks))
        orders = [jobs, *(self.random.sample(jobs, len(jobs)) for _ in range(CHROMOSOMES - 1))]
        population = self._survivors([self._fill(order) for order in orders])
        for _ in range(generations):
            children = {self._breed(population) for _ in range(CHROMOSOMES)} - self.tried
            if children:
                population = self._survivors([*sorted(children), *population])
        return _undominated(self.uses)

    def _fill(self, order: Iterable[int]) -> int:
        selection = 0
        for job in order:
            if self._fits(selection | 1 << job):
                selection |= 1 << job
        return selection

    def _breed(self, population: list[int]) -> int:
        draw, genes = self.random.random, len(self.asks)
        mother = population[int(draw() * len(population))]
        father = population[int(draw() * len(population))]
        before_cut = (1 << int(draw() * genes)) - 1
        child = mother & before_cut | father & ~before_cut
        return child ^ 1 << int(draw() * genes) if draw() < MUTATION_RATE * genes else child

    def _survivors(self, newest_first: list[int]) -> list[int]:
        """The undominated selections, and then the newest of the others."""
        fitting = {each: self.uses[each] for each in newest_first if self._fits(each)}
        return list(_undominated(fitting) | fitting)[:CHROMOSOMES]

    def _fits(self, selection: int) -> bool:
        if selection not in self.tried:
            self.tried.add(selection)
            asks = [(0.0,) * len(self.free), *(self.asks[job] for job in members(selection))]
            use = tuple(map(sum, zip(*asks, strict=True)))
            if all(map(le, use, self.free)):
                self.uses[selection] = use
        return selection in self.uses
