"""Dividing what a job holds on a node among its tasks there."""

from collections.abc import Iterable

from nestor.protocol.shape import Shape
from nestor.resources.allocation import WHOLE_GPU, Allocation
from nestor.resources.graph import Core, Gpu, ResourceGraph


def task_resources(
    allocation: Allocation, graph: ResourceGraph, shape: Shape, node: str
) -> list[tuple[tuple[Core, ...], tuple[Gpu, ...]]]:
    """The cores and GPUs of each task on a node, by local rank."""
    tasks = allocation.tasks_on(node)
    cores, gpus = graph.cores_held(allocation, node), graph.gpus_held(allocation, node)
    if tasks <= 1:
        return [(cores, gpus)] * tasks
    gpus_by_task = _divide_gpus(gpus, shape, tasks)
    near = [own[0].numa if own and own != gpus else None for own in gpus_by_task]
    return list(zip(_divide_cores(cores, near), gpus_by_task, strict=True))


def _divide_gpus(gpus: tuple[Gpu, ...], shape: Shape, tasks: int) -> list[tuple[Gpu, ...]]:
    share = round(shape.gpus_per_task * WHOLE_GPU)
    if not share or shape.gpus_per_node:
        return [gpus] * tasks
    size = min(share, WHOLE_GPU)
    pieces = [
        gpu._replace(thousandths=size) for gpu in gpus for _ in range(gpu.thousandths // size)
    ]
    each = share // size
    return [tuple(pieces[task * each : (task + 1) * each]) for task in range(tasks)]


def _divide_cores(cores: tuple[Core, ...], near: list[int | None]) -> list[tuple[Core, ...]]:
    """Cores for each task: in the NUMA domain that it names, else in any one, else in several."""
    domains: dict[int | None, list[Core]] = {}
    for core in cores:
        domains.setdefault(core.numa, []).append(core)
    each, extra = divmod(len(cores), len(near))
    sizes = [each + (task < extra) for task in range(len(near))]
    chosen: list[tuple[Core, ...]] = [()] * len(near)

    def serve(task: int, sources: Iterable[list[Core]]) -> None:
        for source in sources:
            if not chosen[task] and len(source) >= sizes[task]:
                chosen[task] = tuple(source[: sizes[task]])
                del source[: sizes[task]]

    for task, domain in enumerate(near):
        serve(task, [domains.get(domain, [])])
    for task in range(len(near)):
        serve(task, domains.values())
    leftovers = [core for domain in domains.values() for core in domain]
    for task in range(len(near)):
        serve(task, [leftovers])
    return chosen
