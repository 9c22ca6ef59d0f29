"""Chooses the core ids of a job on a node that has several NUMA domains."""

from nestor.resources.allocation import WHOLE_GPU
from nestor.resources.bitsets import lowest
from nestor.resources.need import Need


def pick_by_domain(
    need: Need, node: int, tasks: int, free_ids: int, gpus: list[tuple[int, int]]
) -> int:
    """Core ids that keep each task in one NUMA domain, that of its GPU if there is room."""
    index = need.index
    domains, size = index.layouts[node].domains, need.cores_per_task
    piece = min(need.gpu_share or WHOLE_GPU, WHOLE_GPU)
    near = [index.gpus[gpu].numa for gpu, share in gpus for _ in range(share // piece)]
    near = near[:: max(1, need.gpu_share // WHOLE_GPU)]
    left = free_ids
    split_tasks = 0
    for task in range(tasks):
        ids = domains.get(near[task % len(near)], 0) & left if near else 0
        if ids.bit_count() < size:
            roomy = [ids for each in domains.values() if (ids := each & left).bit_count() >= size]
            ids = min(roomy, key=int.bit_count, default=0)
        left ^= lowest(ids, size)
        split_tasks += not ids
    left ^= lowest(left, split_tasks * size)
    return free_ids ^ left
