"""What a job asks for. Jobs of equal shape are interchangeable to the ledger."""

from typing import NamedTuple


class Shape(NamedTuple):
    """A resource request. Stored by field name, so fields may be added but never renamed."""

    tasks: int = 1
    nodes: int | None = None  # exactly this many, the tasks divided evenly; None: wherever they fit
    tasks_per_node: int | None = None  # at most
    cores_per_task: int = 1
    gpus_per_task: float = 0  # whole GPUs, or a fraction of one
    gpus_per_node: int = 0
    memory_per_task: int = 0  # bytes
    memory_per_node: int = 0
    # Bytes a second for the whole job, by file system; "" stands for the only one.
    io: tuple[tuple[str, int], ...] = ()
    # Per task for a pool on the node, per job for any other.
    pools: tuple[tuple[str, int], ...] = ()
    exclusive: bool = False  # whole nodes, with all their GPUs and pools
    requires: tuple[str, ...] = ()  # node properties; "^name" forbids one
