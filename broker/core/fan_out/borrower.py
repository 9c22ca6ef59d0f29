"""The shell of a fan-out: hiring workers, and being one. core/fan_out.py has the idea."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from nestor.broker.core.fan_out import lender
from nestor.broker.core.fan_out.loans import Chunk, ChunkReport, Family
from nestor.broker.core.fan_out.pace import MIN_PERIOD_SECONDS, SLOWDOWN, Pace
from nestor.broker.core.jobs import admission
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.model.job import Job
from nestor.broker.leader.loop import Leader
from nestor.protocol.arrays import Ranges
from nestor.protocol.errors import NestorError, StorageError
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import JobSpec, digest, unpack_spec
from nestor.storage.jobs.new_jobs import NewJob, checked_spec
from nestor.storage.jobs.rows import Rows
from nestor.storage.jobs.submit import Accepted, store

DISK_RETRY_SECONDS = 1.0


async def hire_workers(leader: Leader) -> None:
    state = leader.state

    def vacancies() -> list[tuple[Family, JobSpec]]:
        families = state.families.values()
        return [(each, spec) for each in families for spec in lender.vacancies(state, each)]

    while True:
        await leader.until(lambda: state.families and vacancies())
        jobs, blobs = [], {}
        for family, spec in vacancies():
            environment = family.lendable()[0].template.environment
            blobs[environment.digest] = environment.packed
            jobs.append(NewJob(checked_spec(spec), (), f"fan-out of {family.origin}", None))
        try:
            await _submit(leader, jobs, blobs)
        except StorageError:
            await asyncio.sleep(DISK_RETRY_SECONDS)


async def _submit(
    leader: Leader,
    jobs: list[NewJob],
    blobs: dict[bytes, bytes],
    on_admitted: Callable[[Job], None] = lambda job: None,
) -> None:
    now = leader.now()

    def save(database: sqlite3.Connection) -> Accepted:
        return store(database, now, jobs, blobs, None)

    def queue(accepted: Accepted) -> None:
        leader.now()
        admission.admit(leader.state, accepted.intake)
        for stored in accepted.intake.jobs:
            on_admitted(leader.state.jobs[stored.id])

    await leader.journal.write(save, queue)


@dataclass(eq=False)
class _Loan:
    parent_job: int
    job: Job
    unreported: IdSet
    outcomes: dict[str, IdSet] = field(default_factory=dict)  # synced here, not yet reported
    reported_cpu_seconds: float = 0.0
    reported_running: int = 0


class Borrower:
    """A worker's side: it keeps about one period's worth of elements, and returns any excess."""

    def __init__(self, leader: Leader, ask_parent: Callable[..., Awaitable[Any]]) -> None:
        self._leader = leader
        self._state = leader.state
        self._ask_parent = ask_parent
        self._loans: dict[int, _Loan] = {}
        self._slots = 1
        self._parent_has_more = True
        self._is_in_doubt = False  # the parent has a new leader, which does not know of the loans

    async def run(self) -> None:
        leader = self._leader
        leader.sync_listeners.append(self._on_synced)
        await leader.until(lambda: self._state.open)
        try:
            if self._state.epoch > 1:
                raise NestorError("its loans were lost with its last leader")
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._listen())
                tasks.create_task(self._trade())
        except* NestorError as errors:
            leader.lifecycle.stop(f"the fan-out goes on without it: {errors.exceptions[0]}")

    def _on_synced(self, rows: Rows) -> None:
        if self._state.stopping:
            return  # what is cancelled now was only cut off, and the parent lends it again
        for attempt in rows.attempts:
            if attempt.final and (loan := self._loans.get(attempt.job)):
                loan.outcomes.setdefault(attempt.state, IdSet()).add(attempt.position)
        for span in rows.spans:
            if loan := self._loans.get(span.job):
                loan.outcomes.setdefault(span.state, IdSet()).add_range(span.start, span.stop)

    async def _listen(self) -> None:
        while True:
            has_more, self._is_in_doubt, revoked = await self._ask_parent("fan_out_news")
            self._parent_has_more |= has_more
            self._leader.now()
            for parent_job, ranges in revoked:
                for loan in self._loans.values():
                    if loan.parent_job == parent_job and loan.job.template.indexes:
                        positions = loan.job.template.indexes.positions(ranges)
                        cancel(self._state, loan.job, positions, "cancelled by the user")
            self._leader.wake()
            await self._leader.until(lambda: not self._is_in_doubt)

    async def _trade(self) -> None:
        leader = self._leader
        pace, has_slowed = Pace(leader.now()), False
        for sequence in range(1, 2**62):
            await leader.commit()
            finished = sum(
                len(ids) for loan in self._loans.values() for ids in loan.outcomes.values()
            )
            pace.measure(leader.now(), finished, has_slowed=has_slowed)
            wanted = self._slots + pace.stock - self._outstanding()
            held = self._held()
            reports = self._reports(excess=-wanted - pace.stock)
            await leader.commit()
            wanted = max(wanted, 1 + pace.stock if self._is_dry() else 0)
            self._parent_has_more = False
            chunk = await self._ask_parent(
                "exchange",
                sequence=sequence,
                held=held,
                reports=reports,
                wanted=wanted,
                least=pace.least_chunk,
            )
            self._is_in_doubt = False
            leader.wake()
            self._parent_has_more |= bool(chunk) or not wanted
            if chunk:
                await self._borrow(Chunk._make(chunk))
            has_slowed = await self._rest(pace.period, pace.rate)

    async def _rest(self, period: float, rate: float) -> bool:
        """Wait for the next trade. True if the elements have turned out far slower than `rate`."""
        leader, families = self._leader, self._state.families.values()
        deadline = leader.now() + period
        while leader.now() < deadline or not self._has_news():
            before = self._outstanding()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(MIN_PERIOD_SECONDS if self._loans else None):
                    await leader.until(self._must_trade)
                    return False
            stock = sum(len(loan.job.progress.ready) for loan in self._loans.values())
            if families:  # its own workers report in bursts, but they have noticed for it
                has_slowed = any(family.has_returns for family in families)
                for family in families:
                    family.has_returns = False
            else:
                has_slowed = before - self._outstanding() < rate * MIN_PERIOD_SECONDS / SLOWDOWN
            if has_slowed and stock:
                return True
        return False

    def _has_news(self) -> bool:
        return any(
            loan.outcomes or loan.job.progress.running != loan.reported_running
            for loan in self._loans.values()
        )

    def _outstanding(self) -> int:
        return sum(len(loan.job.progress.unfinished) for loan in self._loans.values())

    def _is_dry(self) -> bool:
        """Whether a core here, or a worker below, has nothing to do."""
        if any(loan.job.progress.ready for loan in self._loans.values()):
            return False
        workers = [w for family in self._state.families.values() for w in family.workers.values()]
        return any(w.is_hungry for w in workers) or self._outstanding() < self._slots

    def _must_trade(self) -> bool:
        if self._state.stopping:
            return False
        if self._is_in_doubt:
            return True
        if self._parent_has_more:
            return self._is_dry()
        return bool(self._loans) and not self._outstanding()

    def _held(self) -> list[tuple[int, Ranges]]:
        return [
            (loan.parent_job, indexes.ranges(loan.unreported))
            for loan in self._loans.values()
            if (indexes := loan.job.template.indexes)
        ]

    def _reports(self, excess: int) -> list[ChunkReport]:
        reports = []
        for number, loan in reversed(list(self._loans.items())):
            job, progress = loan.job, loan.job.progress
            assert job.template.indexes
            ranges = job.template.indexes.ranges
            spare = progress.ready - IdSet.of(progress.tries)
            returned = spare - spare.first(len(spare) - max(excess, 0))
            excess -= len(returned)
            if returned:
                cancel(self._state, job, returned, "returned to the parent")
                loan.unreported.subtract(returned)
            outcomes = {state: ids & loan.unreported for state, ids in loan.outcomes.items()}
            for ended in outcomes.values():
                loan.unreported.subtract(ended)
            reports.append(
                ChunkReport(
                    loan.parent_job,
                    number,
                    {state: ranges(ended) for state, ended in outcomes.items()},
                    ranges(returned),
                    progress.running,
                    progress.cpu_seconds - loan.reported_cpu_seconds,
                )
            )
            loan.outcomes, loan.reported_cpu_seconds = {}, progress.cpu_seconds
            loan.reported_running = progress.running
            if not loan.unreported:
                del self._loans[number]
        return reports

    async def _borrow(self, chunk: Chunk) -> None:
        checked = checked_spec(unpack_spec(chunk.spec))
        self._slots = max(lender.count_slots(self._state, checked.spec.shape), 1)

        def note(job: Job) -> None:
            self._loans[job.id] = _Loan(chunk.job, job, IdSet.below(checked.size))

        blobs = {digest(blob): blob for blob in chunk.blobs}
        await _submit(self._leader, [NewJob(checked, chunk.argv, None, None)], blobs, note)
