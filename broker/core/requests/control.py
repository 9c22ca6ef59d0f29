"""Requests that act on jobs, which they name by id or by filter."""

import signal as signals
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from nestor.broker.core.jobs import admission, control, ending, starting
from nestor.broker.core.model.job import Job, Template
from nestor.broker.core.model.state import State
from nestor.broker.leader.handlers.call import Call
from nestor.broker.leader.handlers.specs import check_fit, read_spec
from nestor.protocol.errors import RefusedError, StorageError
from nestor.protocol.ids import JobId
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import JobSpec, amend, describe_changes, pack_spec
from nestor.protocol.states import CANCELLED, FAILED, RUNNING, TIMEOUT
from nestor.storage.jobs import retry as retrying
from nestor.storage.jobs.job_control import BY_THE_USER, Selection, read_targets
from nestor.storage.jobs.loading import Intake
from nestor.storage.jobs.records import as_glob

JOBS_A_COMMIT = 2000  # so that acting on very many takes little memory, and keeps nobody waiting

Ids = list[str] | None


async def cancel(
    call: Call, jobs: Ids, state: str | None = None, name: str | None = None
) -> list[str]:
    def act(job: Job, positions: IdSet | None) -> bool:
        return ending.cancel(call.leader.state, job, positions, BY_THE_USER)

    return await _apply(call, await _select(call, jobs, state, name), act, from_the_back=True)


async def signal(
    call: Call, jobs: Ids, number: int, state: str | None = None, name: str | None = None
) -> list[str]:
    if not 0 < number < signals.NSIG:
        raise RefusedError(f"there is no signal {number}")

    def act(job: Job, positions: IdSet | None) -> bool:
        running = [
            attempt
            for position, attempt in job.attempts.items()
            if not attempt.standing_by and (positions is None or position in positions)
        ]
        if (family := call.leader.state.families.get(job.id)) and positions is None:
            running = [a for w in family.workers.values() for a in w.job.progress.attempts.values()]
        for attempt in running:
            starting.signal(call.leader.state, attempt, number)
        if running:
            call.leader.state.record("signalled", signals.strsignal(number), job.id)
        return bool(running)

    return await _apply(call, await _select(call, jobs, state, name), act)


async def hold(
    call: Call, jobs: Ids, state: str | None = None, name: str | None = None
) -> list[str]:
    def act(job: Job, _: IdSet | None) -> bool:
        return control.set_held(call.leader.state, job, True)

    chosen = await _select(call, jobs, state, name, whole=True)
    return await _apply(call, chosen, act, from_the_back=True)


async def release(
    call: Call, jobs: Ids, state: str | None = None, name: str | None = None
) -> list[str]:
    chosen = await _select(call, jobs, state, name, whole=True)
    return await _apply(
        call, chosen, lambda job, _: control.set_held(call.leader.state, job, False)
    )


async def update(
    call: Call,
    jobs: Ids,
    changes: dict[str, Any],
    state: str | None = None,
    name: str | None = None,
) -> list[str]:
    core = call.leader.state
    chosen = await _select(call, jobs, state, name, whole=True)
    specs: dict[Template, JobSpec] = {}

    def amended(template: Template) -> JobSpec:
        if template not in specs:
            specs[template] = read_spec(pack_spec(amend(template.spec, changes))).spec
        return specs[template]

    for text, job, _ in chosen.match(core):
        if job.template not in specs:
            check_fit(core, amended(job.template))
        if not job.template.indexes and job.attempts and "shape" in changes:
            raise RefusedError(f"job {text} is running, so its resources are settled")
    summary = describe_changes(changes)

    def act(job: Job, _: IdSet | None) -> bool:
        control.update(core, job, amended(job.template), summary)
        return True

    return await _apply(call, chosen, act)


async def retry(
    call: Call,
    jobs: Ids,
    states: tuple[str, ...] = (FAILED, TIMEOUT),
    name: str | None = None,
    changes: dict[str, Any] | None = None,
) -> list[str]:
    leader = call.leader
    attempts = leader.state.attempts
    dying = {a.id for a in attempts.values() if a.verdict and a.verdict.state == CANCELLED}
    await leader.until(lambda: attempts.keys().isdisjoint(dying))
    # What a failure cancels must be on record, in order to be revived with it.
    await leader.commit()
    while leader.state.changes.rows.spans:
        await leader.commit()
    now = leader.now()
    if changes:  # the dispatcher is not to be touched from the database's thread
        for spec in await leader.journal.read(
            lambda db: _amended(db, now, jobs, states, name, changes)
        ):
            check_fit(leader.state, read_spec(spec).spec)

    def save(database: sqlite3.Connection) -> tuple[list[str], Intake]:
        return retrying.retry(database, now, jobs, states, name, changes or {})

    ids: list[str] = await call.write_once(
        save, lambda intake: admission.admit(leader.state, intake)
    )
    return ids


def _amended(database: sqlite3.Connection, *request: Any) -> list[bytes]:
    """The specs that a retry would give its jobs."""
    database.execute("BEGIN")
    try:
        intake = retrying.retry(database, *request).intake
        return [intake.blobs[digest] for digest in {job.spec for job in intake.jobs}]
    finally:
        database.execute("ROLLBACK")


class _Selection(NamedTuple):
    """The jobs that a request names. Their states are looked at only as each is acted on."""

    targets: Sequence[tuple[str, JobId] | int]  # as the user wrote each, or a bare id
    state: str | None
    named: set[int] | None  # the jobs whose names match

    def match(self, core: State) -> Iterator[tuple[str, Job, IdSet | None]]:
        """The active jobs that are meant, each with the positions meant of it, or None for all."""
        for each in self.targets:
            text, target = (str(each), JobId(each)) if isinstance(each, int) else each
            job = core.jobs.get(target.job)
            if job is None or job.ended or (self.named is not None and job.id not in self.named):
                continue
            indexes, positions = job.template.indexes, None
            if indexes and target.selection:
                positions = indexes.positions(target.selection)
            if self.state is not None:
                matching = _elements_in(core, job, self.state)
                positions = matching if positions is None else matching & positions
            if positions is None or positions:
                yield text, job, positions


async def _select(
    call: Call, jobs: Ids, state: str | None, name: str | None, *, whole: bool = False
) -> _Selection:
    leader = call.leader

    def look_up(database: sqlite3.Connection) -> tuple[list[tuple[str, JobId]], set[int] | None]:
        targets = read_targets(database, Selection(jobs, state, name), whole=whole)
        query = "SELECT id FROM jobs WHERE ended_at IS NULL AND name GLOB ?"
        named = {job for (job,) in database.execute(query, (as_glob(name),))} if name else None
        return targets, named

    targets, named = await leader.journal.read(look_up)
    leader.now()
    if jobs is None:
        workers = {job for family in leader.state.families.values() for job in family.workers}
        return _Selection([job for job in leader.state.jobs if job not in workers], state, named)
    return _Selection(targets, state, named)


def _elements_in(core: State, job: Job, state: str) -> IdSet:
    if not job.touched:
        return IdSet.below(0 if state == RUNNING else job.template.size)
    running = IdSet.of(p for p, attempt in job.attempts.items() if not attempt.standing_by)
    if family := core.families.get(job.template.spec.origin or job.id):
        for worker in family.workers.values():  # any that is lent may be running
            running.update(worker.lent.get(job.id, IdSet()) & job.progress.unfinished)
    return running if state == RUNNING else job.progress.unfinished - running


async def _apply(
    call: Call,
    chosen: _Selection,
    act: Callable[[Job, IdSet | None], bool],
    *,
    from_the_back: bool = False,
) -> list[str]:
    """Act on the jobs, a commit's worth at a time, and return the ids of those it changed.

    The scheduler runs between the commits. What is to keep jobs from running must therefore go
    `from_the_back` of the queue, or the later jobs would start in the place of the first.
    """
    leader = call.leader
    starts = range(0, len(chosen.targets), JOBS_A_COMMIT)
    affected: dict[int, list[str]] = {}
    for start in reversed(starts) if from_the_back else starts:
        if affected:
            with suppress(StorageError):  # it is tried again, and reported below
                await leader.commit()
            leader.now()
        part = chosen._replace(targets=chosen.targets[start : start + JOBS_A_COMMIT])
        matches = list(part.match(leader.state))
        affected[start] = [
            text for text, job, which in matches if not job.ended and act(job, which)
        ]
    await leader.commit()
    return [text for start in starts for text in affected[start]]
