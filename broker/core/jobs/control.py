"""Changing jobs that are already in: holding them, updating them, and stopping them all."""

from nestor.broker.core.jobs import ending, signals, standby
from nestor.broker.core.jobs.admission import announce_change
from nestor.broker.core.jobs.queueing import refresh, withdraw
from nestor.broker.core.jobs.templates import add_template, use_template
from nestor.broker.core.model.attempt import Attempt, KillReason
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.orders import Limit
from nestor.protocol.spec import JobSpec, digest, pack_spec
from nestor.protocol.states import INTERRUPTED
from nestor.scheduler_plugins.engine.dispatcher import Running


def set_held(state: State, job: Job, is_held: bool) -> bool:
    if job.is_held == is_held:
        return False
    job.is_held = is_held
    refresh(state, job)
    if is_held and job.attempts:
        standby.take_back(state)
    state.save_job(job)
    state.record("held" if is_held else "released", job=job.id)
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
    announce_change(state, job)
    standby.take_back(state)
    for attempt in state.attempts_of(job):
        time_limit = spec.variant(attempt.position).time_limit
        if attempt.run and time_limit != old.spec.variant(attempt.position).time_limit:
            set_time_limit(state, attempt.run, time_limit)
            for hook in state.hooks.time_limit_changed:
                hook(attempt)
    state.save_job(job)
    state.record("updated", summary, job.id)


def set_time_limit(state: State, run: Running, time_limit: float | None) -> None:
    attempt: Attempt = run.owner
    state.dispatcher.extend(run, time_limit)
    signals.schedule_warning(state, attempt)
    for node in attempt.signalled_nodes:
        state.send(node, Limit(attempt.id, time_limit))


def set_horizon(state: State, horizon: float | None) -> None:
    """Say when the instance stops. No job starts whose time limit would pass that."""
    if horizon != state.dispatcher.horizon:
        state.dispatcher.horizon = horizon
        for attempt in state.attempts.values():
            signals.schedule_warning(state, attempt)
        for hook in state.hooks.horizon_moved:
            hook()


def stop(state: State, reason: str, *, by_signal: bool = False) -> None:
    """Start nothing more, and interrupt every attempt, leaving its element to the next leader."""
    if not state.is_stopping:
        state.is_stopping = True
        state.record("instance-stopping", reason)
        interrupt_all(state, reason, by_signal=by_signal)


def interrupt_all(state: State, reason: str, *, by_signal: bool = False) -> None:
    """A signal may have reached the tasks first, so then no outcome of theirs is believed."""
    standby.take_back(state)
    why = KillReason(INTERRUPTED, reason, overrides=by_signal)
    for attempt in list(state.attempts.values()):
        ending.kill(state, attempt, why)
    for hook in state.hooks.stopping:
        hook(reason)
