"""The `Launch` orders of an attempt: its command, its variables and its slots."""

import os
from itertools import accumulate

from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.invocation import invoke
from nestor.protocol.orders import Define, Launch, Slot, Variables
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec
from nestor.protocol.wire import unpack
from nestor.resources.allocation import Allocation
from nestor.resources.division import task_resources
from nestor.resources.gpus import gpu_environment
from nestor.resources.graph import Core, Gpu, ResourceGraph

CACHED_SLOTS = 4096
ENVIRONMENTS_A_NODE = 256
# Emulated nodes share a hostname, so Open MPI's shared-memory files would collide.
_EMULATED_MPI = {b"OMPI_MCA_btl": b"self,tcp", b"OMPI_MCA_btl_tcp_if_include": b"lo"}


def for_each_node(state: State, attempt: Attempt) -> list[tuple[str, Launch]]:
    """The orders that start an attempt which has its resources."""
    assert attempt.run
    launch, shape = describe(state, attempt), attempt.demand.shape
    slots = _slots(state, attempt.run.allocation, shape, attempt.is_one_process)
    return [(node, launch._replace(slot=slot)) for node, slot in slots.items()]


def send(state: State, job: Job, node: str, launch: Launch) -> None:
    known, environment = state.nodes[node].environments, job.template.environment
    if environment.digest not in known:
        if overfull := len(known) >= ENVIRONMENTS_A_NODE:
            known.clear()
        known.add(environment.digest)
        state.send(node, Define(environment.digest, environment.packed, overfull))
    state.orders[node].append(launch)


def describe(state: State, attempt: Attempt) -> Launch:
    """The order without a slot, as a standby attempt gets it."""
    job, position = attempt.job, attempt.position
    template, spec = job.template, job.template.spec
    job_id, number = b"%d" % (spec.origin or job.id), b"%d" % attempt.tries.number
    values = template.values(position, attempt.index)
    argv, cwd, variables, files = invoke(spec, unpack(job.argv), values, job_id, number)
    if state.settings.emulate and attempt.is_one_process:
        variables = _EMULATED_MPI | variables
    variables[b"NESTOR_JOB_ID"], variables[b"NESTOR_ATTEMPT"] = job_id, number
    if attempt.index is not None:
        variables[b"NESTOR_ARRAY_INDEX"] = b"%d" % attempt.index
        variables[b"NESTOR_ITEM"] = values[b"item"]
    return Launch(
        attempt.id,
        job.id,
        position,
        attempt.tries.number,
        argv,
        cwd,
        spec.environment,
        variables,
        attempt.standby_queue.id if attempt.standby_queue else 0,
        None,
        attempt.run.time_limit if attempt.run else attempt.demand.time_limit,
        spec.warning,
        files,
        spec.attached,
        attempt.is_one_process,  # so its parts stay open for `mpirun`
        attempt.is_instance,
        attempt.collected,
        script_path(state, spec),
        spec.cwd if spec.directory else None,
    )


def script_path(state: State, spec: JobSpec) -> bytes | None:
    return bytes(state.state_dir.scripts / spec.script.hex()) if spec.script else spec.script_path


def _slots(state: State, allocation: Allocation, shape: Shape, once: bool) -> dict[str, Slot]:
    key = (allocation, shape, once)
    if (slots := state.slots.get(key)) is None:
        if len(state.slots) >= CACHED_SLOTS:
            state.slots.clear()
        slots = state.slots[key] = _make_slots(state.whole_graph, allocation, shape, once)
    return slots


def _make_slots(
    graph: ResourceGraph, allocation: Allocation, shape: Shape, once: bool
) -> dict[str, Slot]:
    layout = tuple((node, allocation.tasks_on(node)) for node in allocation.nodes)
    size = sum(tasks for _, tasks in layout)
    packed = allocation.pack()
    slots: dict[str, Slot] = {}
    first_ranks = accumulate((tasks for _, tasks in layout), initial=0)
    for node, first_rank in zip(allocation.nodes, first_ranks, strict=False):
        if node not in graph.vertices:
            continue  # lost since the attempt was placed
        cores = graph.cores_held(allocation, node)
        if once:
            holdings = (
                [] if node != allocation.nodes[0] else [(cores, graph.gpus_held(allocation, node))]
            )
        else:
            holdings = task_resources(allocation, graph, shape, node)
        tasks = tuple(
            (_cpus(own), _task_variables(graph, node, own, gpus, first_rank + local, local, size))
            for local, (own, gpus) in enumerate(holdings)
        )
        shared = _task_variables(graph, node, cores, graph.gpus_held(allocation, node), 0, 0, size)
        slots[node] = Slot(packed, tasks, (_cpus(cores), shared), layout, first_rank, size)
    return slots


def _cpus(cores: tuple[Core, ...]) -> tuple[int, ...]:
    return tuple(cpu for core in cores for cpu in core.cpus)


def _task_variables(
    graph: ResourceGraph,
    node: str,
    cores: tuple[Core, ...],
    gpus: tuple[Gpu, ...],
    rank: int,
    local_rank: int,
    size: int,
) -> Variables:
    variables = {
        "NESTOR_RANK": str(rank),
        "NESTOR_LOCAL_RANK": str(local_rank),
        "NESTOR_SIZE": str(size),
        "NESTOR_CORES": ",".join(str(core.id) for core in cores),
        **gpu_environment(gpus, graph.vertices[node]),
    }
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
