"""Placement for machines on which some nodes fail more than others (Zimmer et al., 2018)."""

from nestor.resources.allocation import CORE
from nestor.scheduler_plugins import Draft, Placement, View, Waiting


class Reliable(Placement):
    """Wide and long jobs get the nodes with the fewest failures, small ones the rest.

    A job is wide from the fraction `wide` of all cores, and long from `long_seconds`.
    """

    def __init__(self, wide: float = 0.2, long_seconds: float = 3600.0) -> None:
        self.wide = wide
        self.long_seconds = long_seconds

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        by_failures = {0: draft.index.all_nodes}
        for name, failures in view.failures.items():
            if (node := draft.index.numbers.get(name)) is not None:
                by_failures[0] &= ~(1 << node)
                by_failures[failures] = by_failures.get(failures, 0) | 1 << node
        is_wide = view.size(job) >= self.wide * view.totals()[CORE]
        is_long = self.long_seconds <= view.estimate(job) < float("inf")
        for failures in sorted(by_failures, reverse=not (is_wide or is_long)):
            draft.fill(by_failures[failures])
