"""Taking in jobs from the database: just submitted, left by an earlier leader, or retried."""

from functools import partial

from nestor.broker.core.jobs import dependencies, output_files
from nestor.broker.core.jobs.queueing import refresh, withdraw
from nestor.broker.core.jobs.results import end_if_done
from nestor.broker.core.jobs.templates import get_template, use_template
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.storage.jobs.loading import Intake, StoredJob, StoredProgress


def admit(state: State, intake: Intake) -> None:
    for stored in intake.jobs:
        if stored.id in state.jobs:
            _add_retried(state, state.jobs[stored.id], stored, intake)
        else:
            admit_one(state, stored, intake)


def admit_one(state: State, stored: StoredJob, intake: Intake, *, paused: bool = False) -> None:
    template = get_template(state, stored.spec, intake.blobs)
    job = state.jobs[stored.id] = Job(stored.id, template, stored.argv, stored.submitted_at)
    state.last_job_id = max(state.last_job_id, job.id)
    use_template(job, template)
    job.is_held = stored.held
    if stored.progress:
        _restore(job, stored.progress)
        job.progress.corrections += paused
        state.save_job(job)
        end_if_done(state, job)
    begin = template.spec.begin
    if begin is not None and begin > state.now:
        job.blockers += 1
        state.begin_timers[job.id] = state.timers.at(begin, partial(_begin, state, job))
    if template.spec.dependencies:
        dependencies.watch(state, job, intake.standings)
    announce_change(state, job)


def announce_change(state: State, job: Job) -> None:
    """Tell the features and the scheduler of a job that is new, or has changed."""
    for hook in state.hooks.job_changed:
        hook(job)
    refresh(state, job)


def _restore(job: Job, stored: StoredProgress) -> None:
    progress = job.progress
    progress.unfinished, progress.ready = stored.unfinished, stored.unfinished.copy()
    progress.tries, progress.counts = stored.tries, stored.counts
    progress.started_at = stored.started_at
    progress.cpu_seconds, progress.max_rss_bytes = stored.cpu_seconds, stored.max_rss_bytes


def _add_retried(state: State, job: Job, stored: StoredJob, intake: Intake) -> None:
    """Retry elements of an array that is still active, and may be ahead of its stored row."""
    assert stored.progress
    progress = job.progress
    positions = IdSet()
    for old_state, revived in stored.progress.revived.items():
        fresh = revived - progress.unfinished
        progress.counts[old_state] = progress.counts.get(old_state, 0) - len(fresh)
        positions.update(fresh)
    progress.unfinished.update(positions)
    progress.ready.update(positions)
    progress.tries |= {p: tries for p, tries in stored.progress.tries.items() if p in positions}
    state.save_job(job)
    withdraw(state, job)
    use_template(job, get_template(state, stored.spec, intake.blobs))
    if positions:
        progress.ended_at = progress.reason = None
        output_files.on_reopened(state, job)
    dependencies.gate(state, job, positions, intake.standings)
    announce_change(state, job)


def _begin(state: State, job: Job) -> None:
    del state.begin_timers[job.id]
    job.blockers -= 1
    refresh(state, job)
