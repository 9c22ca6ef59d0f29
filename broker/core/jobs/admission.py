"""Taking in jobs from the database: just submitted, left by an earlier leader, or retried."""

from functools import partial

from nestor.broker.core.fan_out import lender
from nestor.broker.core.jobs import dependencies
from nestor.broker.core.jobs.ending import end_if_done
from nestor.broker.core.jobs.queueing import get_template, refresh, use_template, withdraw
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.idset import IdSet
from nestor.storage.jobs.loading import Intake, StoredJob, StoredProgress


def admit(state: State, intake: Intake) -> None:
    for stored in intake.jobs:
        if stored.id in state.jobs:
            _extend(state, state.jobs[stored.id], stored, intake)
        else:
            admit_one(state, stored, intake)


def admit_one(state: State, stored: StoredJob, intake: Intake, *, paused: bool = False) -> None:
    template = get_template(state, stored.spec, intake.blobs)
    job = state.jobs[stored.id] = Job(stored.id, template, stored.argv, stored.submitted_at)
    use_template(job, template)
    job.held = stored.held
    if stored.progress:
        _restore(job, stored.progress)
        job.progress.corrections += paused
        state.changes.jobs[job.id] = job
        end_if_done(state, job)
    begin = template.spec.begin
    if begin is not None and begin > state.now:
        job.blockers += 1
        state.at(begin, partial(_begin, state, job))
    if template.spec.dependencies:
        dependencies.watch(state, job, intake.standings)
    if template.spec.fan_out or template.spec.child:
        lender.enlist(state, job)
    refresh(state, job)


def _restore(job: Job, stored: StoredProgress) -> None:
    progress = job.progress
    progress.unfinished, progress.ready = stored.unfinished, stored.unfinished.copy()
    progress.tries, progress.counts = stored.tries, stored.counts
    progress.started_at = stored.started_at
    progress.cpu_seconds, progress.max_rss_bytes = stored.cpu_seconds, stored.max_rss_bytes


def _extend(state: State, job: Job, stored: StoredJob, intake: Intake) -> None:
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
    if positions:
        progress.ended_at = progress.reason = progress.shared_files = None
    state.changes.jobs[job.id] = job
    withdraw(state, job)
    use_template(job, get_template(state, stored.spec, intake.blobs))
    dependencies.gate(state, job, positions, intake.standings)
    if job.template.spec.fan_out:
        lender.enlist(state, job)
    refresh(state, job)


def _begin(state: State, job: Job) -> None:
    job.blockers -= 1
    refresh(state, job)
