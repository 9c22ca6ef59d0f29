"""How the elements of a fan-out pass between the parent and one child."""

from collections.abc import Iterable

from nestor.broker.core.fan_out.loans import FanOut, Loans
from nestor.broker.core.jobs.ending import check_failures
from nestor.broker.core.jobs.launches import script_path
from nestor.broker.core.jobs.results import end_elements
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.arrays import Ranges, pack_items
from nestor.protocol.idset import IdSet
from nestor.protocol.loans import Chunk, ChunkReport
from nestor.protocol.spec import digest, pack_spec
from nestor.protocol.states import CANCELLED
from nestor.protocol.wire import unpack
from nestor.storage.jobs.rows import SpanRow

MAX_CHUNK_ELEMENTS = 100_000


def lend(state: State, fan_out: FanOut, loans: Loans, wanted: int, least: int) -> Chunk | None:
    """No more than a share of what is left, so that the last chunks are as small as `least`."""
    job = next(iter(fan_out.lendable()), None)
    loans.wants_more = bool(wanted) and job is None
    if job is None or not wanted or state.is_stopping:
        return None
    template, progress = job.template, job.progress
    assert template.indexes
    # A child that names no least would be slow to see that it has too much. That matters most at
    # the root, which cannot ask for more.
    shares = len(fan_out.loans) + (1 if least or template.spec.origin else len(fan_out.loans))
    count = min(wanted, max(-(-len(progress.ready) // shares), least), MAX_CHUNK_ELEMENTS)
    positions = progress.ready.first(count)
    progress.ready.subtract(positions)
    loans.lent.setdefault(job.id, IdSet()).update(positions)
    if progress.started_at is None:
        progress.started_at = state.now
        state.record("started", "in the children of its fan-out", job.id)
    state.save_job(job)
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


def take_report(state: State, fan_out: FanOut, loans: Loans, report: ChunkReport) -> None:
    job, lent = fan_out.arrays.get(report.job), loans.lent.get(report.job)
    if job is None or lent is None or job.template.indexes is None:
        return
    indexes, progress = job.template.indexes, job.progress
    loans.running[report.job, report.chunk] = report.running
    progress.cpu_seconds += report.cpu_seconds
    if report.returned:
        returned = indexes.positions(report.returned) & lent & progress.unfinished
        lent.subtract(returned)
        fan_out.has_returns |= bool(returned)
        progress.ready.update(returned)
    for outcome, ranges in report.outcomes.items():
        if ended := indexes.positions(ranges) & lent & progress.unfinished:
            lent.subtract(ended)
            fan_out.fruitless = 0
            end(state, job, ended, outcome, None, loans.child.id, report.chunk)
    check_failures(state, job)
    _count_running(state, fan_out, job)


def take_inventory(
    fan_out: FanOut, loans: Loans, held: Iterable[tuple[int, Ranges]], sequence: int
) -> None:
    """Put back on record what an earlier leader had lent to a child, up to that exchange."""
    loans.needs_inventory = False
    for array, ranges in held:
        job = fan_out.arrays.get(array)
        if job is None or job.template.indexes is None:
            loans.revoked.append((array, ranges, sequence))
            continue
        positions = job.template.indexes.positions(ranges)
        lent = positions & job.progress.ready
        job.progress.ready.subtract(lent)
        loans.lent.setdefault(array, IdSet()).update(lent)
        if gone := positions - lent:
            loans.revoked.append((array, job.template.indexes.ranges(gone), sequence))


def revoke_cancelled(fan_out: FanOut) -> None:
    cancelled = sum(job.progress.counts.get(CANCELLED, 0) for job in fan_out.arrays.values())
    if cancelled == fan_out.cancelled_seen:
        return
    fan_out.cancelled_seen = cancelled
    for loans in fan_out.loans.values():
        for array, lent in loans.lent.items():
            job = fan_out.arrays.get(array)
            if job and job.template.indexes and (gone := lent - (lent & job.progress.unfinished)):
                lent.subtract(gone)
                loans.revoked.append(
                    (array, job.template.indexes.ranges(gone), loans.last_exchange[0])
                )


def take_all_back(state: State, fan_out: FanOut, loans: Loans) -> None:
    """A child has ended, and its processes with it."""
    del fan_out.loans[loans.child.id]
    fan_out.fruitless += bool(loans.child.progress.started_at) and bool(fan_out.arrays)
    for array, lent in loans.lent.items():
        if job := fan_out.arrays.get(array):
            job.progress.ready.update(lent & job.progress.unfinished)
            _count_running(state, fan_out, job)


def end(
    state: State, job: Job, positions: IdSet, outcome: str, reason: str | None, *runner: int
) -> None:
    state.changes.rows.spans += [
        SpanRow(job.id, start, stop, outcome, reason, state.now, None, *runner)
        for start, stop in positions.ranges()
    ]
    end_elements(state, job, positions, outcome, reason)


def _count_running(state: State, fan_out: FanOut, job: Job) -> None:
    """As of the children's last reports."""
    running = 0
    for loans in fan_out.loans.values():
        loans.running = {key: count for key, count in loans.running.items() if count}
        running += sum(count for (array, _), count in loans.running.items() if array == job.id)
    job.progress.running = min(running, len(job.progress.unfinished))
    state.save_job(job)
