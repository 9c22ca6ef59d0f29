"""When an instance is done, and with what exit status."""

from contextlib import suppress
from typing import TypeVar

from nestor.broker.core.instance.instance import Instance
from nestor.broker.core.jobs import control, reasons
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.broker.core.model import waits
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, StorageError
from nestor.protocol.leader_channel import Finished
from nestor.protocol.requests import Request
from nestor.protocol.states import WORK_LEFT
from nestor.storage.jobs.totals import Totals
from nestor.storage.jobs.work import ReadTotals

T = TypeVar("T")

SAVE_SECONDS = 3.0  # how long a stopping instance keeps trying a disk that fails
PARENT_SECONDS = 3.0  # and how long it waits for an answer from its parent


def finish(instance: Instance) -> Steps[Finished]:
    """Wait until nothing more can run or the instance is stopped, and then close it."""
    state, child = instance.state, instance.child
    yield from waits.until(state, lambda: state.is_stopping or _is_done(instance))
    was_stopped = state.is_stopping
    control.stop(state, "nothing more can run")
    if was_stopped and child:
        holdings = yield from _ask_parent(state, operations.holdings(attempt=child.grant.attempt))
        if holdings and holdings.is_cancelled:
            for job in list(state.jobs.values()):
                cancel(state, job, None, "its instance was cancelled")
            instance.command = instance.command._replace(status=instance.command.status or 0)
    yield from waits.until(state, lambda: not state.attempts)
    try:
        status, message = yield from _close(instance, was_stopped)
    except StorageError as error:
        status, message = WORK_LEFT, f"{error}, then resume"
    return Finished(status, message, instance.was_stopped_by_command)


def _close(instance: Instance, was_stopped: bool) -> Steps[tuple[int, str | None]]:
    state = instance.state
    yield from _save(state)
    totals = yield from waits.read(state, ReadTotals())
    is_out_of_time = instance.has_reached_its_end if was_stopped else _needs_more_time(instance)
    status, message = _exit_status(instance, totals, was_stopped, is_out_of_time)
    state.record("instance-ended", f"exit status {status}")
    state.changes.rows.facts |= {"brokers": (), "finished": status != WORK_LEFT}
    instance.save_description()
    yield from _save(state)
    if instance.child and is_out_of_time:
        yield from _ask_parent(state, operations.out_of_time(attempt=instance.child.grant.attempt))
    return status, message


def _exit_status(
    instance: Instance, totals: Totals, was_stopped: bool, is_out_of_time: bool
) -> tuple[int, str | None]:
    state, command = instance.state, instance.command
    left = len(state.jobs)
    if left and (was_stopped or is_out_of_time or instance.nodes.lost):
        return WORK_LEFT, f"stopped with {_jobs(left)} unfinished; {instance.setup.resume_advice}"
    if was_stopped and command.status is None:
        return WORK_LEFT, f"stopped with COMMAND cut off; {instance.setup.resume_advice}"
    if command.status:
        return command.status, None
    if totals.with_failures and not state.settings.ignore_failures:
        cure = "`nestor status --state failed`" + " for any not purged" * bool(totals.purged)
        return 1, f"{_jobs(totals.with_failures)} failed; see {cure}"
    if left:
        job = next(iter(state.jobs.values()))
        reason = reasons.why_it_cannot_run(state, job)
        return 1, f"{_jobs(left)} cannot run here (job {job.id}: {reason})"
    return 0, None


def _is_done(instance: Instance) -> bool:
    state, settings = instance.state, instance.state.settings
    if state.attempts or instance.command.status is None or settings.keep_alive:
        return False
    if not state.is_synced or _can_advance(instance):
        return False
    if instance.child:
        return not state.jobs or instance.child.is_at_rest()
    return not (settings.listen and state.dispatcher.blocked())  # nodes may yet join


def _can_advance(instance: Instance) -> bool:
    """Whether any job will still start if nobody intervenes."""
    state = instance.state
    if state.dispatcher.startable(state.now) or instance.lender.needs_children():
        return True
    if any(job.has_progress and job.progress.corrections for job in state.jobs.values()):
        return True
    if any(node.is_in_doubt for node in state.nodes.values()):
        return bool(state.jobs)
    return any(_awaits_timer(state, job) for job in state.jobs.values())


def _awaits_timer(state: State, job: Job) -> bool:
    begin, horizon = job.template.spec.begin, state.dispatcher.horizon
    if job.is_held or _is_out_of_time(job):
        return False
    if begin is not None and begin > state.now:
        return horizon is None or begin < horizon
    return job.has_progress and bool(job.progress.delayed)


def _needs_more_time(instance: Instance) -> bool:
    """Whether work is left that another allocation as long as this one would advance."""
    state, horizon = instance.state, instance.state.dispatcher.horizon
    if horizon is None:
        return False
    whole_seconds = horizon - instance.setup.epoch.started_at
    for job in state.jobs.values():
        spec = job.template.spec
        if _is_out_of_time(job) or (not job.is_held and (spec.begin or 0) >= horizon):
            return True
        is_lendable = spec.fan_out and not (job.is_held or job.blockers)
        for entry in [job] if is_lendable else queue_entries(job):
            shape, time_limit = entry.demand.shape, entry.demand.time_limit
            fits_another = time_limit is not None and time_limit <= whole_seconds
            if fits_another and not state.dispatcher.refusal(shape):
                return True
    return False


def _is_out_of_time(job: Job) -> bool:
    return job.has_progress and job.progress.is_out_of_time


def _save(state: State) -> Steps[None]:
    """Commit until nothing is left, since one commit may lead to more changes."""
    deadline = state.now + SAVE_SECONDS
    while not state.is_synced:
        try:
            yield from waits.commit(state)
        except StorageError:
            if state.now > deadline:
                raise


def _ask_parent(state: State, request: Request[T]) -> Steps[T | None]:
    """None if the parent is gone or does not answer, which must not keep a child from ending."""
    with suppress(NestorError):
        return (yield from waits.ask_parent(state, request, PARENT_SECONDS))
    return None


def _jobs(count: int) -> str:
    return "1 job" if count == 1 else f"{count:,} jobs"
