"""Dependencies. A job hears of another's progress only once that is synced."""

from collections.abc import Mapping

from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.jobs.queueing import refresh
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import Dependents, State
from nestor.protocol.arrays import Indexes
from nestor.protocol.ids import format_id
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import Dependency, DependencyKind
from nestor.protocol.states import ACTIVE, CANCELLED, COMPLETED, RUNNING
from nestor.storage.jobs.loading import Standing
from nestor.storage.jobs.rows import Rows


def is_met(kind: DependencyKind, target_state: str, started: bool) -> bool | None:
    """None while it may still go either way."""
    if kind == "afterstart" and started:
        return True
    if target_state in ACTIVE:
        return None
    if kind == "afternotok":
        # One that never ran has not failed: a chain of fallbacks stops at the first success.
        return target_state != COMPLETED and (started or target_state != CANCELLED)
    return kind == "afterany" or (kind == "afterok" and target_state == COMPLETED)


def watch(state: State, job: Job, standings: Mapping[Dependency, Standing]) -> None:
    for dependency in job.template.spec.dependencies:
        kind, target, index = dependency
        if kind == "afternotok" and job.has_progress and job.progress.started_at is not None:
            continue  # it was met, whatever a retry of the target has done since
        if kind != "aftercorr":
            standing = standings[dependency]
            met = is_met(kind, standing.state, standing.started)
            if met is None:
                job.blockers += 1
                dependents = state.dependents.setdefault(target, Dependents())
                dependents.know_of_start &= kind != "afterstart"
                dependents.by_index.setdefault(index, []).append((job, kind))
            elif not met:
                _give_up(state, job, None, dependency, standing.state)
    if job.template.indexes:
        gate(state, job, job.progress.ready.copy(), standings)


def unwatch(state: State, job: Job) -> None:
    """Undo `watch`, so that the job can look at its dependencies afresh."""
    for _, target, index in job.template.spec.dependencies:
        if dependents := state.dependents.get(target):
            dependents.corresponding.pop(job, None)
            if waiting := dependents.by_index.get(index):
                dependents.by_index[index] = [each for each in waiting if each[0] is not job]
                job.blockers -= len(waiting) - len(dependents.by_index[index])
    while job.progress.gates:
        job.progress.ready.update(job.progress.gates.popitem()[1])


def gate(
    state: State, job: Job, positions: IdSet, standings: Mapping[Dependency, Standing]
) -> None:
    """Hold these elements until their counterparts in each `aftercorr` array have completed."""
    corresponding = [each for each in job.template.spec.dependencies if each.kind == "aftercorr"]
    for dependency in corresponding:
        job.progress.gates.setdefault(dependency.job, IdSet()).update(positions)
        job.progress.ready.subtract(positions)
    for dependency in corresponding:
        standing = standings[dependency]
        if standing.state in ACTIVE:
            state.dependents.setdefault(dependency.job, Dependents()).corresponding[job] = None
        for outcome, ended in standing.elements.items():
            _open_gate(state, job, dependency.job, Indexes(standing.indexes), ended, outcome)


def on_synced(state: State, rows: Rows) -> None:
    dependents = state.dependents
    for attempt in rows.attempts:
        if attempt.job in dependents:
            outcome = attempt.state if attempt.final else RUNNING
            _tell_elements(state, attempt.job, IdSet.of([attempt.position]), outcome, started=True)
    for span in rows.spans:
        if span.job in dependents:
            # Those that are still being killed are told when their attempts end.
            ended = IdSet([(span.start, span.stop)]) - state.jobs[span.job].progress.unfinished
            _tell_elements(state, span.job, ended, span.state, started=span.child is not None)
    for row in rows.jobs:
        if row.id in dependents:
            started = row.started_at is not None
            # Scanning the dependents at every commit of a long array would be quadratic.
            if row.ended_at is not None or (started and not dependents[row.id].know_of_start):
                dependents[row.id].know_of_start = started
                _tell(state, row.id, None, row.state, started)


def on_forgotten(state: State, job: Job) -> None:
    """Settle what still waits for elements of a job that has ended: they were cancelled."""
    if job.id in state.dependents:
        _tell_elements(state, job.id, IdSet.below(job.template.size), CANCELLED, started=False)
        del state.dependents[job.id]


def _tell_elements(
    state: State, target: int, positions: IdSet, outcome: str, *, started: bool
) -> None:
    dependents, indexes = state.dependents[target], state.jobs[target].template.indexes
    if indexes is None:
        return
    if len(positions) == 1:
        named = [indexes.index(positions.lowest())]
    else:
        # A correction may have removed an index, which then has no position.
        found = {
            index: indexes.position(index) for index in dependents.by_index if index is not None
        }
        named = [index for index, at in found.items() if at is not None and at in positions]
    for index in named:
        _tell(state, target, index, outcome, started)
    if outcome not in ACTIVE:
        for job in dependents.corresponding:
            _open_gate(state, job, target, indexes, positions, outcome)


def _tell(state: State, target: int, index: int | None, outcome: str, started: bool) -> None:
    by_index = state.dependents[target].by_index
    for job, kind in by_index.pop(index, ()):
        met = is_met(kind, outcome, started)
        if met is None:
            by_index.setdefault(index, []).append((job, kind))
        elif met:
            job.blockers -= 1
            refresh(state, job)
        else:
            _give_up(state, job, None, Dependency(kind, target, index), outcome)


def _open_gate(
    state: State, job: Job, target: int, indexes: Indexes, ended: IdSet, outcome: str
) -> None:
    assert job.template.indexes
    progress = job.progress
    positions = job.template.indexes.positions(indexes.ranges(ended)) & progress.gates[target]
    if outcome != COMPLETED:
        _give_up(state, job, positions, Dependency("aftercorr", target), outcome)
        return
    progress.gates[target].subtract(positions)
    for waiting in progress.gates.values():
        positions.subtract(positions & waiting)
    progress.ready.update(positions)
    refresh(state, job)


def _give_up(
    state: State, job: Job, positions: IdSet | None, dependency: Dependency, outcome: str
) -> None:
    name = format_id(dependency.job, dependency.element)
    subject = "its counterpart" if dependency.kind == "aftercorr" else f"job {name}"
    fate = {CANCELLED: "was cancelled", "timeout": "timed out"}.get(outcome, outcome)
    reason = f"dependency {dependency.kind}:{name} can never be met: {subject} {fate}"
    cancel(state, job, positions, reason, cause=dependency.job)


def first_unmet(state: State, job: Job) -> str | None:
    for kind, target, index in job.template.spec.dependencies:
        dependents = state.dependents.get(target)
        if dependents and kind != "aftercorr" and index in dependents.by_index:
            other = state.jobs[target]
            if kind != "afterstart" or not other.has_progress or other.progress.started_at is None:
                return f"{kind}:{format_id(target, index)}"
    return None
