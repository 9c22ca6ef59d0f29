"""A fan-out on the child's side: it borrows about one period's worth of elements at a time."""

from dataclasses import dataclass, field
from itertools import count

from nestor.broker.core.fan_out.lender import Lender
from nestor.broker.core.fan_out.pace import MIN_PERIOD_SECONDS, SLOWDOWN, Pace
from nestor.broker.core.fan_out.sizing import count_slots
from nestor.broker.core.jobs import admission, control
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.model import waits
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.protocol import operations
from nestor.protocol.arrays import Indexes, Ranges
from nestor.protocol.errors import NestorError
from nestor.protocol.idset import IdSet
from nestor.protocol.loans import Chunk, ChunkReport
from nestor.protocol.spec import digest, unpack_spec
from nestor.storage.jobs.job_control import BY_THE_USER
from nestor.storage.jobs.new_jobs import NewJob, checked_spec
from nestor.storage.jobs.rows import Rows
from nestor.storage.jobs.work import StoreJobs


@dataclass(eq=False)
class _Borrowed:
    """One chunk, which runs here as an array."""

    parent_job: int
    sequence: int  # of the exchange that brought it
    job: Job
    indexes: Indexes
    unreported: IdSet
    outcomes: dict[str, IdSet] = field(default_factory=dict)  # synced here, not yet reported
    reported_cpu_seconds: float = 0.0
    reported_running: int = 0


class Borrower:
    def __init__(self, state: State, lender: Lender, attempt: int, epoch: int) -> None:
        self._state = state
        self._lender = lender  # to its own children, if the chunks fan out again
        self._attempt = attempt  # that this instance is, in its parent
        self._chunks: dict[int, _Borrowed] = {}
        self._exchanges = 0  # that are complete
        self._slots = 1
        self._parent_has_more = True
        self._owes_inventory = False
        state.hooks.committed.append(self._on_committed)
        for duty in (self._hear_news(), self._keep_exchanging()):
            state.procedures.start(self._unless_it_fails(duty, epoch))

    def _unless_it_fails(self, duty: Steps[None], epoch: int) -> Steps[None]:
        yield from waits.until(self._state, lambda: self._state.is_open)
        try:
            if epoch > 1:
                raise NestorError("its loans were lost with its last leader")
            yield from duty
        except NestorError as error:
            control.stop(self._state, f"the fan-out goes on without it: {error}")

    def _on_committed(self, rows: Rows) -> None:
        if self._state.is_stopping:
            return  # what is cancelled now was only cut off, and the parent lends it again
        for attempt in rows.attempts:
            if attempt.final and (chunk := self._chunks.get(attempt.job)):
                chunk.outcomes.setdefault(attempt.state, IdSet()).add(attempt.position)
        for span in rows.spans:
            if chunk := self._chunks.get(span.job):
                chunk.outcomes.setdefault(span.state, IdSet()).add_range(span.start, span.stop)

    def _hear_news(self) -> Steps[None]:
        state = self._state
        while True:
            news = yield from waits.ask_parent(state, operations.loan_news(attempt=self._attempt))
            self._parent_has_more |= news.has_more
            self._owes_inventory = news.needs_inventory
            for revoked in news.revoked:
                yield from self._cancel(*revoked)
            yield from waits.until(state, lambda: not self._owes_inventory)

    def _cancel(self, parent_job: int, ranges: Ranges, sequence: int) -> Steps[None]:
        yield from waits.until(self._state, lambda: self._exchanges >= sequence)
        for chunk in self._chunks.values():
            if chunk.parent_job == parent_job and chunk.sequence <= sequence:
                cancel(self._state, chunk.job, chunk.indexes.positions(ranges), BY_THE_USER)

    def _keep_exchanging(self) -> Steps[None]:
        state = self._state
        pace, has_slowed = Pace(state.now), False
        for sequence in count(1):
            yield from waits.commit(state)
            ended = [ids for chunk in self._chunks.values() for ids in chunk.outcomes.values()]
            pace.measure(state.now, sum(map(len, ended)), has_slowed=has_slowed)
            wanted = self._slots + pace.spare - self._unfinished()
            held = [(c.parent_job, c.indexes.ranges(c.unreported)) for c in self._chunks.values()]
            reports = self._report(excess=-wanted - pace.spare)
            yield from waits.commit(state)
            wanted = max(wanted, 1 + pace.spare if self._is_idle() else 0)
            self._parent_has_more = False
            request = operations.exchange(
                attempt=self._attempt,
                sequence=sequence,
                held=held,
                reports=reports,
                wanted=wanted,
                least=pace.least_chunk,
            )
            chunk = yield from waits.ask_parent(state, request)
            self._owes_inventory = False
            self._parent_has_more |= bool(chunk) or not wanted
            if chunk:
                yield from self._borrow(chunk, sequence)
            self._exchanges = sequence
            has_slowed = yield from self._rest(pace)

    def _rest(self, pace: Pace) -> Steps[bool]:
        """Wait for the next exchange. True if the elements have turned out far slower."""
        state, fan_outs = self._state, self._lender.fan_outs.values()
        deadline = state.now + pace.period
        while state.now < deadline or not self._has_news():
            before, seconds = self._unfinished(), MIN_PERIOD_SECONDS if self._chunks else None
            if (yield from waits.until(state, self._must_exchange, seconds)):
                return False
            if fan_outs:  # its own children report in bursts, but they have noticed for it
                has_slowed = any(fan_out.has_returns for fan_out in fan_outs)
                for fan_out in fan_outs:
                    fan_out.has_returns = False
            else:
                has_slowed = before - self._unfinished() < pace.rate * MIN_PERIOD_SECONDS / SLOWDOWN
            if has_slowed and self._has_ready():
                return True
        return False

    def _has_news(self) -> bool:
        return any(
            chunk.outcomes or chunk.job.progress.running != chunk.reported_running
            for chunk in self._chunks.values()
        )

    def _has_ready(self) -> bool:
        return any(chunk.job.progress.ready for chunk in self._chunks.values())

    def _unfinished(self) -> int:
        return sum(len(chunk.job.progress.unfinished) for chunk in self._chunks.values())

    def _is_idle(self) -> bool:
        """Whether a core here, or a child below, has nothing to do."""
        if self._has_ready():
            return False
        below = [loans for each in self._lender.fan_outs.values() for loans in each.loans.values()]
        return any(loans.wants_more for loans in below) or self._unfinished() < self._slots

    def _must_exchange(self) -> bool:
        if self._state.is_stopping:
            return False
        if self._owes_inventory:
            return True
        if self._parent_has_more:
            return self._is_idle()
        return bool(self._chunks) and not self._unfinished()

    def _report(self, excess: int) -> list[ChunkReport]:
        """Report on every chunk, and return `excess` elements of the latest ones."""
        reports = []
        for chunk in reversed(list(self._chunks.values())):
            progress, ranges = chunk.job.progress, chunk.indexes.ranges
            untried = progress.ready - IdSet.of(progress.tries)
            returned = untried - untried.first(len(untried) - max(excess, 0))
            excess -= len(returned)
            if returned:
                cancel(self._state, chunk.job, returned, "returned to the parent")
                chunk.unreported.subtract(returned)
            outcomes = {name: ids & chunk.unreported for name, ids in chunk.outcomes.items()}
            for ended in outcomes.values():
                chunk.unreported.subtract(ended)
            reports.append(
                ChunkReport(
                    job=chunk.parent_job,
                    chunk=chunk.job.id,
                    outcomes={name: ranges(ended) for name, ended in outcomes.items()},
                    returned=ranges(returned),
                    running=progress.running,
                    cpu_seconds=progress.cpu_seconds - chunk.reported_cpu_seconds,
                )
            )
            chunk.outcomes, chunk.reported_cpu_seconds = {}, progress.cpu_seconds
            chunk.reported_running = progress.running
            if not chunk.unreported:
                del self._chunks[chunk.job.id]
        return reports

    def _borrow(self, chunk: Chunk, sequence: int) -> Steps[None]:
        state, checked = self._state, checked_spec(unpack_spec(chunk.spec))
        self._slots = max(count_slots(state, checked.spec.shape), 1)
        blobs = {digest(blob): blob for blob in chunk.blobs}
        work = StoreJobs(state.now, [NewJob(checked, chunk.argv, None, None)], blobs)
        accepted = yield from waits.transact(state, work)
        admission.admit(state, accepted.intake)
        job = state.jobs[accepted.jobs[0].job]
        indexes = Indexes(checked.spec.indexes)
        self._chunks[job.id] = _Borrowed(
            chunk.job, sequence, job, indexes, IdSet.below(checked.size)
        )
