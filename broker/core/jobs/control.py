"""What users do to jobs that are already in: hold, update, and stop them all."""

from nestor.broker.core.fan_out import lender
from nestor.broker.core.jobs.ending import cancel, end_attempt
from nestor.broker.core.jobs.queueing import (
    add_template,
    recall_standby,
    refresh,
    use_template,
    withdraw,
)
from nestor.broker.core.model.job import Job, Verdict
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants
from nestor.protocol.spec import JobSpec, digest, pack_spec
from nestor.protocol.states import INTERRUPTED


def set_held(state: State, job: Job, held: bool) -> bool:
    if job.held == held:
        return False
    job.held = held
    refresh(state, job)
    if held and job.attempts:
        recall_standby(state)
    state.changes.jobs[job.id] = job
    state.record("held" if held else "released", job=job.id)
    return True


def update(state: State, job: Job, spec: JobSpec, summary: str) -> None:
    """Give a job a new spec. Of attempts that are running, only the time limit changes."""
    old, packed = job.template, pack_spec(spec)
    state.changes.rows.blobs[digest(packed)] = packed
    withdraw(state, job)
    shared = state.templates.get(digest(packed))
    use_template(
        job, shared or add_template(state, digest(packed), spec, old.environment, old.items)
    )
    if spec.fan_out:
        lender.enlist(state, job)
    refresh(state, job)
    recall_standby(state)
    for position, attempt in job.attempts.items():
        time_limit = spec.variant(position).time_limit
        if attempt.run and time_limit != old.spec.variant(position).time_limit:
            grants.set_time_limit(state, attempt, time_limit)
            if attempt.tenancy:
                grants.revise(state, attempt)
    state.changes.jobs[job.id] = job
    state.record("updated", summary, job.id)


def stop(state: State, reason: str, *, by_signal: bool = False) -> None:
    """Cut off every attempt, leaving its element to the next leader.

    A signal may have reached the tasks first, so then even what ends on its own is not believed.
    """
    state.stopping = True
    state.record("instance-stopping", reason)
    recall_standby(state)
    verdict = Verdict(INTERRUPTED, reason, overrides=by_signal)
    for attempt in list(state.attempts.values()):
        end_attempt(state, attempt, verdict)
    for job in state.jobs.values():
        if job.template.spec.bound:
            cancel(state, job, None, reason)
