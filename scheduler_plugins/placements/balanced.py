"""Placement for jobs that want cores, memory and GPUs in different proportions (Borg, 2015)."""

from itertools import islice

from nestor.resources.allocation import MEMORY, WHOLE_GPU
from nestor.scheduler_plugins import Draft, Placement, View, Waiting


class Balanced(Placement):
    """Strand the least: keep a node's pools equally used, judging a sample of `sample` nodes."""

    def __init__(self, sample: int = 16) -> None:
        if sample < 2:
            raise ValueError("sample must be at least 2")
        self.sample = sample

    def place(self, draft: Draft, job: Waiting, view: View) -> None:
        # Half of the sample is nearly full and half nearly empty.
        sources = [draft.candidates(), draft.candidates(emptiest=True)]
        rooms: dict[int, int] = {}
        fresh = self.sample // 2
        while draft.remaining:
            for source in sources:
                rooms |= islice(((n, room) for n in source if (room := draft.room(n))), fresh)
            if not rooms:
                return
            best = min(rooms, key=lambda n: _stranded(draft, n, min(rooms[n], draft.remaining)))
            draft.take(best)
            del rooms[best]
            fresh = int(len(rooms) < self.sample)


def _stranded(draft: Draft, node: int, tasks: int) -> float:
    """How much more of the node these tasks would leave free but unusable, for want of the rest."""
    need, free, index = draft.need, draft.free, draft.index
    asks = {flow.pool: flow.amount * tasks / need.tasks for flow in need.flows}
    asks[MEMORY] = tasks * need.memory_per_task + need.shape.memory_per_node
    # (free, asked, capacity) of each pool
    pools: list[tuple[float, float, float]] = [
        (free.cores[node], tasks * need.cores_per_task, index.sizes[node])
    ]
    if gpus := index.gpus_on[node]:
        asked = tasks * need.gpu_share + need.shape.gpus_per_node * WHOLE_GPU
        pools.append((sum(free.gpus[gpu] for gpu in gpus), asked, len(gpus) * WHOLE_GPU))
    for pool, account in index.pools_on[node].items():
        pools.append((free.amounts[account], asks.get(pool, 0), index.capacities[account]))
    before = [left / capacity for left, _, capacity in pools if capacity]
    after = [(left - asked) / capacity for left, asked, capacity in pools if capacity]
    return _imbalance(after) - _imbalance(before)


def _imbalance(free_shares: list[float]) -> float:
    return sum(free_shares) - len(free_shares) * min(free_shares)
