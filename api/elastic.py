"""Changing the size of what runs: a child's grant, or the resources of a malleable job."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from nestor.api._submit.spec_fields import read_changes, to_shape
from nestor.api._transport.finding import enclosing_job
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import blocking
from nestor.api._values import values
from nestor.api.options import JobRef, ShapeOptions, given, id_of
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.shape import Shape

_CORES = {"nodes", "tasks", "tasks_per_node", "cores_per_task", "exclusive"}


class DeniedError(NestorError):
    """The parent did not consent to a `grow`. The message is its reason."""


class Resize(ShapeOptions, total=False):
    """How much more or less. Only `nodes`, `tasks` and their like bring or take cores."""

    time_limit: Any


async def grow(
    session: Session, job: JobRef | None, timeout: float | str | None, amounts: Mapping[str, Any]
) -> None:
    with naming("timeout"):
        seconds = None if timeout is None else values.to_seconds(timeout, bare_unit_seconds=1)
    shape, more_seconds = _read_change(amounts)
    session, local = await _locate(session, job)
    if denial := await session.call(
        operations.grow(job=local, timeout=seconds, shape=shape, seconds=more_seconds)
    ):
        raise DeniedError(denial)


async def shrink(
    session: Session, job: JobRef | None, force: bool, amounts: Mapping[str, Any]
) -> None:
    shape, seconds = _read_change(amounts)
    session, local = await _locate(session, job)
    await session.call(operations.shrink(job=local, force=force, shape=shape, seconds=seconds))


async def _locate(session: Session, job: JobRef | None) -> tuple[Session, str | None]:
    """Who is asked, and about which of its jobs. A child is asked about itself."""
    if job is None:
        return session, None
    session, _, local = await session.locate(id_of(job))
    if local.isdecimal():
        (record,) = (await session.ask(operations.status(jobs=[int(local)])))["jobs"]
        if record["is_child"]:
            return await session.walk(local), None
    return session, local


def _read_change(amounts: Mapping[str, Any]) -> tuple[Shape, float]:
    changes = read_changes(given(amounts, Resize))
    fields = changes.get("shape", {})
    wants_cores = any(fields.get(name) not in (None, False) for name in _CORES)
    shape = to_shape(fields if wants_cores else {"tasks": 0, **fields})
    return shape, changes.get("time_limit") or 0


def at_minimum(options: Mapping[str, Any]) -> tuple[dict[str, Any], int | None]:
    """A child's options with its size at the MIN of `elastic`, and the MAX."""
    options = {name: value for name, value in options.items() if value is not None}
    if "elastic" not in options:
        return options, None
    least, most = _read_range(options.pop("elastic"))
    nodes, tasks = options.get("nodes"), options.get("tasks")
    if nodes is None and not options.get("exclusive"):
        return options | {"tasks": least}, most
    if tasks is not None:
        if not isinstance(tasks, int) or not nodes or tasks % nodes:
            raise RefusedError("elastic nodes each need as many tasks; give --tasks-per-node")
        options["tasks"] = tasks // nodes * least
    return options | {"nodes": least}, most


def _read_range(value: Any) -> tuple[int, int]:
    words = value if isinstance(value, tuple | list) else str(value).split(":")
    numbers = [int(word) for word in map(str, words) if word.isdecimal() and len(word) < 10]
    if not (len(words) == len(numbers) == 2 and 1 <= numbers[0] <= numbers[1]):
        raise RefusedError(f"elastic: {value!r:.40} is not MIN:MAX with 1 <= MIN <= MAX, as in 1:8")
    return numbers[0], numbers[1]


class NodeShare(NamedTuple):
    """What a job holds on one node."""

    cores: tuple[int, ...]
    cpus: tuple[int, ...]  # for `os.sched_setaffinity`; empty where tasks are not bound
    gpus: tuple[str, ...]  # as a visibility variable names them


class Holdings(NamedTuple):
    """One version of what a running job may use."""

    version: int
    nodes: dict[str, NodeShare]
    total: dict[str, float]  # by pool name
    end_time: float | None


class AsyncTenancy:
    """A running job's view of its own resources."""

    def __init__(self, session: Session, attempt: int) -> None:
        self._session = session
        self._attempt = attempt

    @classmethod
    async def of(cls, session: Session, job: JobRef | None) -> "AsyncTenancy":
        if job is None:
            if (own := enclosing_job(session.state_dir)) is None:
                raise RefusedError("this process is in no job of the instance; name one")
            index = os.environ.get("NESTOR_ARRAY_INDEX")
            job = f"{own}_{index}" if index else own
        session, _, local = await session.locate(id_of(job))
        return cls(session, await session.call(operations.attempt_of(job=local)))

    async def read(self) -> Holdings:
        return await self._fetch(0, None)

    async def changed(self, since: Holdings, timeout: float | None = None) -> Holdings:
        """Wait for a later version. Raises TimeoutError."""
        return await self._fetch(since.version, timeout)

    async def acknowledge(self, holdings: Holdings) -> None:
        """Say that the job uses no more than this. Only then is the rest given to others."""
        await self._session.call(
            operations.acknowledge(attempt=self._attempt, version=holdings.version)
        )

    async def _fetch(self, after: int, timeout: float | None) -> Holdings:
        from nestor.resources.graph import ResourceGraph  # no other client needs it

        told = await self._session.call(
            operations.holdings(attempt=self._attempt, after=after, timeout=timeout)
        )
        if told is None:
            raise TimeoutError("the job's resources have not changed")
        graph = ResourceGraph.unpack(told.graph)
        nodes = {
            node.name: NodeShare(
                tuple(core.id for core in node.cores),
                tuple(cpu for core in node.cores for cpu in core.cpus),
                tuple(gpu.name for gpu in node.gpus),
            )
            for node in graph.nodes
        }
        total = {pool: amount for pool, amount in graph.totals().items() if amount}
        return Holdings(told.version, nodes, total, told.end_time)


class Tenancy:
    """`AsyncTenancy` for a blocking client."""

    def __init__(self, inner: AsyncTenancy) -> None:
        self._inner = inner

    read = blocking(AsyncTenancy.read)
    changed = blocking(AsyncTenancy.changed)
    acknowledge = blocking(AsyncTenancy.acknowledge)
