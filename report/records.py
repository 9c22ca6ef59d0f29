"""The jobs and attempts of a tree of instances, live or ended, as a report counts them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from nestor.api._transport.session import Session
from nestor.api._transport.waiters import iterate
from nestor.protocol import operations
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import NoInstanceError
from nestor.protocol.formats.hostlist import expand
from nestor.protocol.ids import format_id
from nestor.protocol.idset import IdSet
from nestor.protocol.replies import Run, Submission, Usage
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec
from nestor.protocol.states import FAILED, TIMEOUT
from nestor.report.recorded import ask, job_pages, runs_between, usage
from nestor.resources.graph import NODE
from nestor.resources.requested import requested


@dataclass(eq=False)
class Job:
    """One that a user submitted, at any depth."""

    prefix: str  # the path of its instance, such as "12/"
    row: Submission
    spec: JobSpec
    indexes: Indexes | None
    # Of a fan-out, by state: what its own instance holds to have failed, and no attempt explains.
    unexplained: dict[str, IdSet] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.prefix}{self.row.id}"

    def element(self, position: int) -> str:
        index = self.indexes.index(position) if self.indexes else None
        return self.prefix + format_id(self.row.id, index)


class Attempt(NamedTuple):
    job: Job
    run: Run  # its position is that in `job`, even if a child of a fan-out ran it
    held: Mapping[str, float]
    is_failure: bool  # its element's result is that it failed or timed out


class Unexplained(NamedTuple):
    """Elements that failed, of which no attempt is on record."""

    job: Job
    state: str
    positions: IdSet


class Purged(NamedTuple):
    jobs: int


Record = Job | Attempt | Unexplained | Purged


def read_tree(
    session: Session, prefix: str = "", fanned: Mapping[int, Job] | None = None
) -> Iterator[Record]:
    """Each job comes before its attempts. `fanned` has the arrays that a worker has parts of."""
    machine = _Machine(usage(session))
    if fanned is None:
        yield Purged(ask(session, operations.counts())["purged"])
    own_fanned: dict[int, Job] = {}
    workers: list[int] = []
    for page in job_pages(session):
        jobs: dict[int, tuple[Job, JobSpec]] = {}
        for row, spec in page:
            if row.is_worker:  # or the replaced rows of an array, which no longer count
                workers += [row.id] if spec.child else []
            elif fanned is None:
                job = Job(prefix, row, spec, Indexes(spec.indexes) if spec.indexes else None)
                jobs[row.id] = job, spec
                if spec.fan_out:
                    own_fanned[row.id] = job
                    _load_failures(session, job)
                yield job
            elif spec.origin and spec.origin in fanned:
                jobs[row.id] = fanned[spec.origin], spec
        yield from _attempts(session, jobs, machine)
        for job, spec in jobs.values():
            if spec.child:
                yield from _read_child(session, job.row.id, f"{job.id}/", None)
    for worker in reversed(workers):  # the latest first, as its failure is the one that stands
        yield from _read_child(session, worker, prefix, own_fanned if fanned is None else fanned)
    for job in own_fanned.values():
        yield from (Unexplained(job, *each) for each in job.unexplained.items() if each[1])


def _read_child(
    parent: Session, job: int, prefix: str, fanned: Mapping[int, Job] | None
) -> Iterator[Record]:
    child = Session(parent.waiter, parent.state_dir.child(job))
    try:
        if child.state_dir.database.exists():
            yield from read_tree(child, prefix, fanned)
    except NoInstanceError:
        pass  # it never opened, and so ran nothing
    finally:
        child.close()


def _load_failures(session: Session, job: Job) -> None:
    """A worker's own record may be out of date: the element may have run again elsewhere."""
    job.unexplained = {FAILED: IdSet(), TIMEOUT: IdSet()}
    for page in iterate(session.pages(operations.failed_spans(job=job.row.id))):
        for start, stop, state in page["rows"]:
            job.unexplained[state].add_range(start, stop)


def _attempts(
    session: Session, jobs: Mapping[int, tuple[Job, JobSpec]], machine: "_Machine"
) -> Iterator[Attempt]:
    if not jobs:
        return
    chunks = {n: Indexes(spec.indexes) for n, (job, spec) in jobs.items() if spec is not job.spec}
    for run in runs_between(session, min(jobs), max(jobs)):
        if run.job not in jobs:
            continue
        job, _ = jobs[run.job]
        is_failure = run.final and run.state in (FAILED, TIMEOUT)
        if run.job in chunks and job.indexes:
            position = job.indexes.position(chunks[run.job].index(run.position)) or 0
            run = run._replace(position=position)
            if is_failure := is_failure and position in job.unexplained[run.state]:
                job.unexplained[run.state].discard(position)
        yield Attempt(
            job, run, machine.held(job.spec.variant(run.position).shape, run.nodes), is_failure
        )


class _Machine:
    def __init__(self, used: Usage) -> None:
        self._nodes = {v["name"]: v["total"] for v in used["vertices"] if v["type"] == NODE}
        self._node_pools = {pool for pools in self._nodes.values() for pool in pools}
        self.held = lru_cache(1024)(self._held)

    def _held(self, shape: Shape, hostlist: str) -> Mapping[str, float]:
        nodes = expand(hostlist)
        amounts = requested(shape, len(nodes), self._node_pools)
        if shape.exclusive and all(node in self._nodes for node in nodes):
            for pool in self._node_pools:
                amounts[pool] = sum(self._nodes[node].get(pool, 0) for node in nodes)
        return amounts
