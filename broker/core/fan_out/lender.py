"""Spreading an array over children, on the parent's side.

The parent hires *workers*: children that divide its resources among them. A worker borrows chunks
of elements, runs each as an array of its own (which may fan out again), and reports outcomes as
ranges. Loans are kept in memory only. If a worker dies, whatever it had not reported is lent again.
If the parent's leader dies, its successor lends nothing until each worker has said what it holds.
"""

from collections.abc import Iterable

from nestor.broker.core.fan_out.loans import Chunk, ChunkReport, Family, Worker
from nestor.broker.core.fan_out.pace import MAX_PERIOD_SECONDS
from nestor.broker.core.jobs.ending import cancel, check_failures, end_elements
from nestor.broker.core.jobs.launches import script_path
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.arrays import Ranges, pack_items
from nestor.protocol.idset import IdSet
from nestor.protocol.shape import Shape
from nestor.protocol.spec import ChildSpec, JobSpec, digest, pack_spec
from nestor.protocol.states import CANCELLED, FAILED
from nestor.protocol.wire import unpack
from nestor.storage.jobs.rows import SpanRow

MAX_FRUITLESS_WORKERS = 8  # beyond the first set; then the array fails rather than hire for ever
MAX_CHUNK_ELEMENTS = 100_000


def enlist(state: State, job: Job) -> None:
    """Called for every job that fans out or is a worker, when it is admitted or changed."""
    spec = job.template.spec
    if spec.fan_out:
        origin = spec.origin or job.id
        family = state.families.setdefault(origin, Family(origin, spec))
        if (spec.shape, spec.max_running) != (family.spec.shape, family.spec.max_running):
            for worker in family.workers.values():
                cancel(state, worker.job, None, "its array has changed")
        family.arrays[job.id], family.spec, family.fruitless = job, spec, 0
    elif spec.child and (found := state.families.get(spec.child.serves or 0)):
        found.workers[job.id] = Worker(job)


def recover(state: State) -> set[int]:
    """The workers that a new leader has adopted."""
    adopted = set()
    for family in state.families.values():
        for worker in family.workers.values():
            if worker.job.progress.attempts:
                worker.is_in_doubt = True
                adopted.add(worker.job.id)
    return adopted


def take_inventory(family: Family, worker: Worker, held: Iterable[tuple[int, Ranges]]) -> None:
    """Put back on record what an earlier leader had lent to a worker."""
    worker.is_in_doubt = False
    for array, ranges in held:
        job = family.arrays.get(array)
        if job is None or job.template.indexes is None:
            worker.revoked.append((array, ranges))
            continue
        positions = job.template.indexes.positions(ranges)
        lent = positions & job.progress.ready
        job.progress.ready.subtract(lent)
        worker.lent.setdefault(array, IdSet()).update(lent)
        if gone := positions - lent:
            worker.revoked.append((array, job.template.indexes.ranges(gone)))


def advance(state: State) -> None:
    for family in list(state.families.values()):
        _revoke_cancelled(family)
        for worker in [worker for worker in family.workers.values() if worker.job.ended]:
            _call_in(state, family, worker)
        for job in [job for job in family.arrays.values() if job.ended]:
            del family.arrays[job.id]
            family.cancelled_seen = -1
        if family.fruitless > family.spec.fan_out[0] + MAX_FRUITLESS_WORKERS:
            for job in family.lendable():
                reason = "the children of its fan-out keep failing; see `nestor events`"
                _end(state, job, job.progress.ready.copy(), FAILED, reason)
        busy = family.lendable() or any(any(w.lent.values()) for w in family.workers.values())
        for worker in family.workers.values():
            # A worker's own workers stay, as its next chunk is on the way.
            is_needed = busy or family.spec.origin or (family.arrays and family.is_in_doubt)
            no_room = worker.job.count and state.dispatcher.refusal(worker.job.demand.shape)
            is_late = _is_too_late(state, family, MAX_PERIOD_SECONDS + 1)  # and has said so by now
            if no_room or not is_needed or (is_late and not any(worker.running.values())):
                cancel(state, worker.job, None, "its array needs it no more")
        if not (family.arrays or family.workers):
            del state.families[family.origin]


def _is_too_late(state: State, family: Family, by_seconds: float = 0) -> bool:
    """Whether the elements' time limit no longer fits before the instance's end."""
    horizon, limit = state.dispatcher.horizon, family.spec.time_limit
    return horizon is not None and limit is not None and state.now + limit > horizon + by_seconds


def _revoke_cancelled(family: Family) -> None:
    cancelled = sum(job.progress.counts.get(CANCELLED, 0) for job in family.arrays.values())
    if cancelled == family.cancelled_seen:
        return
    family.cancelled_seen = cancelled
    for worker in family.workers.values():
        for array, lent in worker.lent.items():
            job = family.arrays.get(array)
            if job and job.template.indexes and (gone := lent - (lent & job.progress.unfinished)):
                lent.subtract(gone)
                worker.revoked.append((array, job.template.indexes.ranges(gone)))


def _call_in(state: State, family: Family, worker: Worker) -> None:
    """A worker has ended, and its processes with it."""
    del family.workers[worker.job.id]
    family.fruitless += bool(worker.job.progress.started_at) and bool(family.arrays)
    for array, lent in worker.lent.items():
        if job := family.arrays.get(array):
            job.progress.ready.update(lent & job.progress.unfinished)
            _count_running(state, family, job)


def vacancies(state: State, family: Family) -> list[JobSpec]:
    """The workers to hire now."""
    if state.stopping or not state.open or len(family.workers) >= family.spec.fan_out[0]:
        return []
    if not family.lendable() or _is_too_late(state, family):
        return []
    spec = family.spec
    slots = min(count_slots(state, spec.shape), spec.max_running or 2**62)
    count = min(spec.fan_out[0], slots)
    shapes = [scale(state, spec.shape, (slots + number) // count) for number in range(count)]
    for worker in family.workers.values():
        shape = worker.job.demand.shape
        if shapes:
            shapes.remove(shape if shape in shapes else shapes[0])
    child = ChildSpec(keep_alive=True, ignore_failures=True, serves=family.origin)
    return [
        JobSpec(shape, b"/", spec.environment, priority=spec.priority, bound=True, child=child)
        for shape in reversed(shapes)
    ]


def count_slots(state: State, shape: Shape) -> int:
    """How many elements could run at once here."""
    low, high = 0, int(state.dispatcher.graph.totals().get("core", 0))
    while low < high:
        middle = (low + high + 1) // 2
        if state.dispatcher.refusal(scale(state, shape, middle)):
            high = middle - 1
        else:
            low = middle
    return low


def scale(state: State, shape: Shape, count: int) -> Shape:
    """Room for so many elements side by side."""
    per_task = {pool for node in state.dispatcher.graph.nodes for pool in node.pools}
    tasks_a_node = -(-shape.tasks // (shape.nodes or 1))
    if not shape.nodes:  # what an element needs of its node is then needed for each of them
        shape = shape._replace(
            memory_per_task=shape.memory_per_task + -(-shape.memory_per_node // tasks_a_node),
            gpus_per_task=shape.gpus_per_task + -(-shape.gpus_per_node // tasks_a_node),
            memory_per_node=0,
            gpus_per_node=0,
            tasks_per_node=shape.tasks if shape.exclusive else None,
        )
    return shape._replace(
        tasks=shape.tasks * count,
        nodes=shape.nodes and shape.nodes * count,
        io=tuple((name, rate * count) for name, rate in shape.io),
        pools=tuple((p, amount * (1 if p in per_task else count)) for p, amount in shape.pools),
    )


def take_report(state: State, family: Family, worker: Worker, report: ChunkReport) -> None:
    job, lent = family.arrays.get(report.job), worker.lent.get(report.job)
    if job is None or lent is None or job.template.indexes is None:
        return
    indexes, progress = job.template.indexes, job.progress
    worker.running[report.job, report.chunk] = report.running
    progress.cpu_seconds += report.cpu_seconds
    if report.returned:
        returned = indexes.positions(report.returned) & lent & progress.unfinished
        lent.subtract(returned)
        family.has_returns |= bool(returned)
        progress.ready.update(returned)
    for outcome, ranges in report.outcomes.items():
        if ended := indexes.positions(ranges) & lent & progress.unfinished:
            lent.subtract(ended)
            family.fruitless = 0
            _end(state, job, ended, outcome, None, worker.job.id, report.chunk)
    check_failures(state, job)
    _count_running(state, family, job)


def _end(
    state: State, job: Job, positions: IdSet, outcome: str, reason: str | None, *runner: int
) -> None:
    state.changes.rows.spans += [
        SpanRow(job.id, start, stop, outcome, reason, state.now, None, *runner)
        for start, stop in positions.ranges()
    ]
    end_elements(state, job, positions, outcome, reason)


def _count_running(state: State, family: Family, job: Job) -> None:
    """As of the workers' last reports."""
    running = 0
    for worker in family.workers.values():
        worker.running = {key: count for key, count in worker.running.items() if count}
        running += sum(count for (array, _), count in worker.running.items() if array == job.id)
    job.progress.running = min(running, len(job.progress.unfinished))
    state.changes.jobs[job.id] = job


def lend(state: State, family: Family, worker: Worker, wanted: int, least: int) -> Chunk | None:
    """No more than a share of what is left, so that the last chunks are as small as `least`."""
    job = next(iter(family.lendable()), None)
    worker.is_hungry = bool(wanted) and job is None
    if job is None or not wanted or state.stopping:
        return None
    template, progress = job.template, job.progress
    assert template.indexes
    # A worker that names no least would be slow to see that it has too much. That matters most at
    # the root, which cannot ask for more.
    shares = len(family.workers) + (1 if least or template.spec.origin else len(family.workers))
    count = min(wanted, max(-(-len(progress.ready) // shares), least), MAX_CHUNK_ELEMENTS)
    positions = progress.ready.first(count)
    progress.ready.subtract(positions)
    worker.lent.setdefault(job.id, IdSet()).update(positions)
    if progress.started_at is None:
        progress.started_at = state.now
        state.record("started", "in the children of its fan-out", job.id)
    state.changes.jobs[job.id] = job
    return _describe(state, job, positions)


def _describe(state: State, job: Job, positions: IdSet) -> Chunk:
    template, spec, argv = job.template, job.template.spec, unpack(job.argv)
    assert template.indexes
    items = pack_items([template.items.row(p) for p in positions]) if template.items else None
    home = () if spec.origin else ((b"NESTOR_URI", state.state_dir.uri().encode()),)
    part = spec._replace(
        indexes=template.indexes.ranges(positions),
        items=items and digest(items),
        variables=spec.variables + home,
        fan_out=spec.fan_out[1:],
        origin=spec.origin or job.id,
        script=None,
        script_path=script_path(state, spec),
        begin=None,
        max_running=None,
        max_failures=None,
        dependencies=(),
        held=False,
    )
    blobs = (template.environment.packed, *filter(None, [items]))
    return Chunk(job.id, pack_spec(part), blobs, argv)
