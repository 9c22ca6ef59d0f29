"""Placement for jobs that should survive a failure, or that want each node's bandwidth."""

from collections import deque
from collections.abc import Iterator

from nestor.scheduler_plugins import Draft, Placement, View, Waiting


class Spread(Placement):
    """Spread a job's tasks over nodes, and over the vertices of the type `over`.

    By default those are racks, or switches if there are no racks.
    """

    def __init__(self, over: str = "") -> None:
        self.over = over

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        index = draft.index
        leaves = index.leaves(self.over or ("rack" if index.leaves("rack") else "switch"))
        domains = [*leaves.values(), index.all_nodes & ~sum(leaves.values())]
        domains.sort(key=draft.capacity, reverse=True)
        turns = deque(_deal(draft, nodes) for nodes in domains)
        while turns and draft.remaining:
            if next(turns[0], False):
                turns.rotate(-1)
            else:
                turns.popleft()


def _deal(draft: Draft, domain: int) -> Iterator[bool]:
    """Place one task at each step, going round the nodes of a domain."""
    used: deque[int] = deque()
    for node in draft.candidates(domain, emptiest=True):
        if draft.take(node, 1):
            used.append(node)
            yield True
    while used:
        node = used.popleft()
        if draft.take(node, 1):
            used.append(node)
            yield True
