"""Placement for jobs that communicate (Pollard et al., 2018)."""

from nestor.resources.bitsets import bitset
from nestor.resources.graph import SWITCH
from nestor.scheduler_plugins import Draft, Placement, View, Waiting


class Topology(Placement):
    """Fewest switch hops: one leaf switch if possible, else the smallest subtree.

    A job that spans leaves avoids those whose uplinks another job already uses.
    """

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        if _fill_one_node(draft):
            return
        leaves = list(draft.index.leaves(SWITCH).values())
        if leaf := _tightest(draft, leaves):
            _fill_emptiest(draft, leaf)
            return
        subtrees = [*draft.index.groups(SWITCH).values(), draft.index.all_nodes]
        subtree = _tightest(draft, [nodes for nodes in subtrees if nodes not in leaves])
        inside = [leaf for leaf in leaves if leaf & subtree] or [draft.index.all_nodes]
        shared = _behind_busy_uplinks(view, inside)
        for leaf in sorted(inside, key=lambda leaf: (bool(leaf & shared), -draft.capacity(leaf))):
            _fill_emptiest(draft, leaf)
        draft.fill(subtree)


def _fill_one_node(draft: Draft) -> bool:
    need = draft.need
    if (need.shape.nodes or 1) > 1 or need.tasks_per_node < need.tasks:
        return False
    roomy = draft.free.with_cores(need.cores)
    node = next((n for n in draft.candidates(roomy) if draft.room(n) == need.tasks), None)
    return node is not None and bool(draft.take(node))


def _tightest(draft: Draft, groups: list[int]) -> int:
    """The smallest group that holds the job, and of those the one with the least room to spare."""
    rooms = [(nodes.bit_count(), draft.capacity(nodes), nodes) for nodes in groups]
    roomy = sorted(room for room in rooms if room[1] >= draft.remaining)
    return next((nodes for _, _, nodes in roomy if draft.would_fit(nodes)), 0)


def _fill_emptiest(draft: Draft, nodes: int) -> None:
    if draft.remaining:
        for node in draft.candidates(nodes, emptiest=True):
            draft.take(node)


def _behind_busy_uplinks(view: View, leaves: list[int]) -> int:
    """The nodes of running jobs that span leaf switches."""
    spanning = 0
    for run in view.running:
        if len(run.claim.nodes) > 1:
            nodes = bitset(node for node, _, _ in run.claim.nodes)
            if not any(nodes & leaf == nodes for leaf in leaves):
                spanning |= nodes
    return spanning
