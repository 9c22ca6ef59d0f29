"""Requests that act on jobs which are already in, or wait for them."""

import signal as signal_numbers
from collections.abc import Sequence
from typing import Any

from nestor.broker.core.jobs import admission, control, ending, signals
from nestor.broker.core.jobs.commits import unsynced_ends
from nestor.broker.core.model import waits
from nestor.broker.core.model.job import Job, Template
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.broker.core.requests.context import Context, in_steps, reading_request
from nestor.broker.core.requests.selection import choose
from nestor.broker.core.requests.specs import check_fit, read_spec
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import JobId, parse_id
from nestor.protocol.idset import IdSet
from nestor.protocol.operations import Ids
from nestor.protocol.spec import JobSpec, amend, describe_changes, pack_spec
from nestor.protocol.states import FAILED, TIMEOUT
from nestor.storage.jobs.job_control import BY_THE_USER, Selection
from nestor.storage.jobs.work import PreviewRetry, RetryJobs


def cancel(
    context: Context, *, jobs: Ids, state: str | None = None, name: str | None = None
) -> Steps[list[str]]:
    def act(job: Job, positions: IdSet | None) -> bool:
        return ending.cancel(context.state, job, positions, BY_THE_USER)

    chosen = yield from choose(context, Selection(jobs, state, name))
    return (yield from chosen.apply(act, from_the_back=True))


def signal(
    context: Context, *, jobs: Ids, number: int, state: str | None = None, name: str | None = None
) -> Steps[list[str]]:
    if not 0 < number < signal_numbers.NSIG:
        raise RefusedError(f"there is no signal {number}")

    def act(job: Job, positions: IdSet | None) -> bool:
        runners = [job]
        if positions is None:
            runners += [loans.child for loans in context.instance.lender.loans_of(job)]
        running = [
            attempt
            for runner in runners
            for attempt in context.state.attempts_of(runner)
            if not attempt.stands_by and (positions is None or attempt.position in positions)
        ]
        for attempt in running:
            signals.signal(context.state, attempt, number)
        if running:
            context.state.record("signalled", signal_numbers.strsignal(number), job.id)
        return bool(running)

    chosen = yield from choose(context, Selection(jobs, state, name))
    return (yield from chosen.apply(act))


def hold(
    context: Context, *, jobs: Ids, state: str | None = None, name: str | None = None
) -> Steps[list[str]]:
    def act(job: Job, _: IdSet | None) -> bool:
        return control.set_held(context.state, job, True)

    chosen = yield from choose(context, Selection(jobs, state, name), whole=True)
    return (yield from chosen.apply(act, from_the_back=True))


def release(
    context: Context, *, jobs: Ids, state: str | None = None, name: str | None = None
) -> Steps[list[str]]:
    chosen = yield from choose(context, Selection(jobs, state, name), whole=True)
    return (yield from chosen.apply(lambda job, _: control.set_held(context.state, job, False)))


def update(
    context: Context,
    *,
    jobs: Ids,
    changes: dict[str, Any],
    state: str | None = None,
    name: str | None = None,
) -> Steps[list[str]]:
    specs: dict[Template, JobSpec] = {}

    def amended(template: Template) -> JobSpec:
        if template not in specs:
            with reading_request():
                specs[template] = read_spec(pack_spec(amend(template.spec, changes))).spec
                check_fit(context.instance, specs[template])
        return specs[template]

    def act(job: Job, _: IdSet | None) -> bool:
        control.update(context.state, job, amended(job.template), summary)
        return True

    chosen = yield from choose(context, Selection(jobs, state, name), whole=True)
    for text, job, _ in chosen.match():
        amended(job.template)  # so that no job is changed if any would be refused
        if not job.template.indexes and job.attempts and "shape" in changes:
            raise RefusedError(f"job {text} is running, so its resources are settled")
    with reading_request():
        summary = describe_changes(changes)
    return (yield from chosen.apply(act))


def retry(
    context: Context,
    *,
    jobs: Ids,
    states: Sequence[str] = (FAILED, TIMEOUT),
    name: str | None = None,
    changes: dict[str, Any] | None = None,
) -> Steps[list[str]]:
    """The database reopens the elements, so it must first have every end that is under way."""
    state = context.state
    dying = {attempt.id for attempt in state.attempts.values() if attempt.is_cancelled}
    yield from waits.until(state, lambda: state.attempts.keys().isdisjoint(dying))
    yield from waits.until(state, lambda: not state.has_strays)
    yield from waits.commit(state)
    # What a failure cancels must be on record too, in order to be revived with it.
    while any(each.rows.spans for each in (state.changes, *state.committing)):
        yield from waits.commit(state)
    work = RetryJobs(context.envelope, state.now, jobs, states, name, changes or {})
    if changes:
        for packed in (yield from waits.read(state, PreviewRetry(work))):
            check_fit(context.instance, read_spec(packed).spec)
    context.check_not_stopping()
    retried = yield from waits.transact(state, work)
    admission.admit(state, retried.intake)
    return retried.ids


def wait(
    context: Context, *, jobs: Ids, ignoring: int | None = None, timeout: float | None = None
) -> Steps[bool]:
    state, active = context.state, context.state.jobs
    if jobs is None:
        return (yield from waits.until(state, lambda: active.keys() <= {ignoring}, timeout))
    deadline = None if timeout is None else state.now + timeout
    for target in map(parse_id, reversed(jobs)):  # the last is likely the last to end
        while not _has_ended(state, target):
            if deadline is not None and state.now >= deadline:
                return False
            yield from waits.next_commit_of(target.job, deadline)
    return True


def _has_ended(state: State, target: JobId) -> bool:
    """Whether its end is synced."""
    job = state.jobs.get(target.job)
    if job is None or not target.selection or not job.template.indexes:
        return job is None
    positions = job.template.indexes.positions(target.selection)
    return not (positions & job.progress.unfinished or positions & unsynced_ends(state, job))


def await_child(context: Context, *, job: int, timeout: float | None = None) -> Steps[None]:
    if child := context.state.jobs.get(job):
        progress = child.progress
        yield from waits.until(context.state, lambda: child.has_ended or progress.running, timeout)


SERVED = [
    in_steps(operations.cancel, cancel),
    in_steps(operations.signal, signal),
    in_steps(operations.hold, hold),
    in_steps(operations.release, release),
    in_steps(operations.update, update),
    in_steps(operations.retry, retry),
    in_steps(operations.wait, wait),
    in_steps(operations.await_child, await_child),
]
