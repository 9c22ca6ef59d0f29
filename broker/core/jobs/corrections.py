"""The core's part in correcting a job that may be active; storage/jobs/corrections.py has the rest.

The job is paused, and the elements whose records will change are stopped. The others run on.
Once the database has been rewritten, the job takes over what it now says of the changed ones.
"""

from nestor.broker.core.fan_out import lender
from nestor.broker.core.jobs import admission, dependencies
from nestor.broker.core.jobs.ending import cancel, end_attempt, end_if_done
from nestor.broker.core.jobs.queueing import (
    get_template,
    recall_standby,
    refresh,
    use_template,
    withdraw,
)
from nestor.broker.core.model.job import Job, Verdict
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.protocol.states import INTERRUPTED
from nestor.storage.jobs.corrections import Corrected
from nestor.storage.jobs.loading import Intake

_REASON = "its job was corrected"


def pause(state: State, job: Job, positions: IdSet) -> None:
    job.progress.corrections += 1
    refresh(state, job)
    recall_standby(state)
    for attempt in [each for each in job.attempts.values() if each.position in positions]:
        end_attempt(state, attempt, Verdict(INTERRUPTED, _REASON, overrides=True))
    for worker in _borrowers(state, job, positions):
        cancel(state, worker, None, _REASON)


def is_still(state: State, job: Job, positions: IdSet) -> bool:
    """Whether nothing more can happen to these elements of a paused job."""
    is_running = any(position in positions for position in job.attempts)
    return not (is_running or _borrowers(state, job, positions))


def unpause(state: State, job: Job) -> None:
    job.progress.corrections -= 1
    if state.jobs.get(job.id) is job:
        state.changes.jobs[job.id] = job
        end_if_done(state, job)
    refresh(state, job)


def take_over(state: State, corrected: Corrected, intake: Intake) -> Job:
    """The job is paused once more, for the caller to bring its files up to date."""
    stored, affected = corrected.stored, corrected.affected
    if (job := state.jobs.get(stored.id)) is None:
        admission.admit_one(state, stored, intake, paused=True)
        return state.jobs[stored.id]
    assert stored.progress
    progress, reopened = job.progress, stored.progress.unfinished & affected
    withdraw(state, job)
    dependencies.unwatch(state, job)
    use_template(job, get_template(state, stored.spec, intake.blobs))
    for positions in (progress.unfinished, progress.ready):
        positions.subtract(affected)
        positions.update(reopened)
    progress.delayed = {p: why for p, why in progress.delayed.items() if p not in affected}
    progress.tries = {p: tries for p, tries in progress.tries.items() if p not in affected}
    progress.tries |= {p: tries for p, tries in stored.progress.tries.items() if p in reopened}
    for outcome, change in corrected.count_changes.items():
        progress.counts[outcome] = progress.counts.get(outcome, 0) + change
    progress.ended_at = progress.reason = progress.shared_files = None
    progress.corrections += 1
    state.changes.jobs[job.id] = job
    if job.template.spec.dependencies:
        dependencies.watch(state, job, intake.standings)
    if job.template.spec.fan_out:
        lender.enlist(state, job)
    return job


def _borrowers(state: State, job: Job, positions: IdSet) -> list[Job]:
    """The workers of a fan-out that hold some of these elements."""
    family = state.families.get(job.id)
    workers = family.workers.values() if family else ()
    return [worker.job for worker in workers if worker.lent.get(job.id, IdSet()) & positions]
