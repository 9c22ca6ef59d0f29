"""Correcting a job that may be active. storage/jobs/corrections.py rewrites its records.

The job is paused, and the elements whose records will change are stopped. The others run on.
Once the database has been rewritten, the job takes over what it now says of the changed ones.
"""

from nestor.broker.core.effects import RewriteSharedFiles
from nestor.broker.core.jobs import admission, dependencies, ending, standby
from nestor.broker.core.jobs.queueing import refresh, withdraw
from nestor.broker.core.jobs.results import end_if_done
from nestor.broker.core.jobs.templates import get_template, use_template
from nestor.broker.core.model import waits
from nestor.broker.core.model.attempt import KillReason
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.protocol.states import INTERRUPTED
from nestor.storage.jobs.corrections import Corrected
from nestor.storage.jobs.loading import Intake

REASON = "its job was corrected"


def pause(state: State, job: Job, positions: IdSet) -> None:
    job.progress.corrections += 1
    refresh(state, job)
    standby.take_back(state)
    for attempt in state.attempts_of(job):
        if attempt.position in positions:
            ending.kill(state, attempt, KillReason(INTERRUPTED, REASON, overrides=True))


def unpause(state: State, job: Job) -> None:
    job.progress.corrections -= 1
    if state.jobs.get(job.id) is job:
        state.save_job(job)
        end_if_done(state, job)
    refresh(state, job)


def take_over(state: State, corrected: Corrected, intake: Intake) -> None:
    """The job stays paused until its shared files are up to date."""
    stored = corrected.stored
    if stored.id in state.jobs:
        _replace_elements(state, state.jobs[stored.id], corrected, intake)
    else:
        admission.admit_one(state, stored, intake, paused=True)
    state.procedures.start(_rewrite_files(state, state.jobs[stored.id]))


def _replace_elements(state: State, job: Job, corrected: Corrected, intake: Intake) -> None:
    stored, affected = corrected.stored, corrected.affected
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
    progress.ended_at = progress.reason = None
    progress.corrections += 1
    state.save_job(job)
    if job.template.spec.dependencies:
        dependencies.watch(state, job, intake.standings)
    admission.announce_change(state, job)


def _rewrite_files(state: State, job: Job) -> Steps[None]:
    """If rows were only removed, no element is left to run that would have the files rewritten."""
    if job.template.replaces_shared_files:
        job.progress.has_shared_files = True
        failure = yield from waits.answer_to(
            state, lambda question: RewriteSharedFiles(job.id, job.template, question)
        )
        if failure:
            job.progress.reason = f"its output file is out of date: {failure}"
    unpause(state, job)
