"""Why jobs wait, and whether anything more can run."""

from collections import Counter
from typing import NamedTuple

from nestor.broker.core.fan_out import lender
from nestor.broker.core.jobs import dependencies
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.formats.quantities import format_duration

_STANDING_BY = "about to start"
_FANNED_OUT = "not yet reported by a child of the fan-out"


class Wait(NamedTuple):
    reason: str
    expected_start: float | None = None


def explain(state: State, job: Job, position: int | None = None) -> Wait:
    """Why the job's ready elements are not running, or the one at `position`."""
    spec = job.template.spec
    if job.held:
        return Wait("held; `nestor release` lets it go")
    if job.blockers:
        if unmet := dependencies.first_unmet(state, job):
            more = f" and {job.blockers - 1} more" if job.blockers > 1 else ""
            return Wait(f"waiting for dependency {unmet}{more}")
        seconds = round(max((spec.begin or 0) - state.now, 0))
        return Wait(f"begins in {format_duration(seconds)}", spec.begin)
    if state.stopping:
        return Wait("the instance is stopping")
    if state.paused:
        return Wait("results cannot be saved; see `nestor info`")
    if not state.open:
        return Wait("waiting for the nodes to report")
    if spec.fan_out:
        return Wait(state.dispatcher.refusal(spec.shape) or _FANNED_OUT)
    if job.touched and job.progress.corrections:
        return Wait("its rows are being corrected")
    entry = next(iter(queue_entries(job)), None)
    if spec.variants and position is not None:
        entry = job.progress.subsets.get(spec.variant_number(position))
    if entry is None:
        return Wait(f"at most {spec.max_running} may run at once")
    return Wait(*state.dispatcher.explain(entry, state.now))


def explain_element(state: State, job: Job, position: int) -> Wait:
    if job.touched:
        progress = job.progress
        if position in progress.attempts or position not in progress.unfinished:
            return Wait(_STANDING_BY)
        if position in progress.delayed:
            return Wait(progress.delayed[position])
        for target, positions in progress.gates.items():
            if position in positions:
                return Wait(f"waiting for dependency aftercorr:{target}")
    return explain(state, job, position)


def count_reasons(state: State, job: Job) -> dict[str, int]:
    """The pending elements of an array, by reason."""
    progress = job.progress
    counts = Counter(progress.delayed.values())
    counts[_STANDING_BY] = len(progress.attempts) - progress.running
    if progress.ready:
        counts[explain(state, job).reason] += len(progress.ready)
    if targets := [str(target) for target, waiting in progress.gates.items() if waiting]:
        gated = len(progress.unfinished) - progress.running - counts.total()
        counts[f"waiting for dependency aftercorr:{':'.join(targets)}"] = gated
    if job.template.spec.fan_out:
        counts[_FANNED_OUT] += len(progress.unfinished) - progress.running - (+counts).total()
    return dict((+counts).most_common())


def can_advance(state: State) -> bool:
    """Whether anything will still happen if nobody intervenes."""
    if state.attempts or state.changes or state.dispatcher.startable(state.now):
        return True
    if any(lender.vacancies(state, family) for family in state.families.values()):
        return True
    if any(member.in_doubt for member in state.members.values()):
        return bool(state.jobs)
    return any(_awaits_timer(state, job) for job in state.jobs.values())


def _awaits_timer(state: State, job: Job) -> bool:
    begin, horizon = job.template.spec.begin, state.dispatcher.horizon
    if job.held or job.id in state.parked:
        return False
    if begin is not None and begin > state.now:
        return horizon is None or begin < horizon
    return job.touched and bool(job.progress.delayed)


def needs_more_time(state: State, whole_seconds: float) -> bool:
    """Whether work is left that another allocation as long as this one would advance."""
    horizon = state.dispatcher.horizon
    if horizon is None:
        return False
    for job in state.jobs.values():
        spec = job.template.spec
        if job.id in state.parked or (not job.held and (spec.begin or 0) >= horizon):
            return True
        is_fanned = spec.fan_out and not (job.held or job.blockers)
        for entry in [job] if is_fanned else queue_entries(job):
            shape, time_limit, *_ = entry.demand
            fits_another = time_limit is not None and time_limit <= whole_seconds
            if fits_another and not state.dispatcher.refusal(shape):
                return True
    return False
