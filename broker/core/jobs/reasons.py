"""Why jobs wait, in the words that `nestor status` shows."""

from collections import Counter

from nestor.broker.core.jobs import dependencies
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.protocol.formats.quantities import format_duration
from nestor.scheduler_plugins.engine.dispatcher import Explanation

_STANDING_BY = "about to start"
_FANNED_OUT = "not yet reported by a child of the fan-out"


def explain(state: State, job: Job, position: int | None = None) -> Explanation:
    """Why the job's ready elements are not running, or the one at `position`."""
    return _of_job(state, job) or _of_instance(state) or _of_queue(state, job, position)


def why_it_cannot_run(state: State, job: Job) -> str:
    """The reason that a job would have if its instance went on."""
    return (_of_job(state, job) or _of_queue(state, job, None)).reason


def _of_job(state: State, job: Job) -> Explanation | None:
    if job.is_held:
        return Explanation("held; `nestor release` lets it go")
    if not job.blockers:
        return None
    if unmet := dependencies.first_unmet(state, job):
        more = f" and {job.blockers - 1} more" if job.blockers > 1 else ""
        return Explanation(f"waiting for dependency {unmet}{more}")
    begin = job.template.spec.begin
    return Explanation(
        f"begins in {format_duration(round(max((begin or 0) - state.now, 0)))}", begin
    )


def _of_instance(state: State) -> Explanation | None:
    if state.is_stopping:
        return Explanation("the instance is stopping")
    if state.storage_failure:
        return Explanation("results cannot be saved; see `nestor info`")
    return None if state.is_open else Explanation("waiting for the nodes to report")


def _of_queue(state: State, job: Job, position: int | None) -> Explanation:
    spec = job.template.spec
    if spec.fan_out:
        return Explanation(state.dispatcher.refusal(spec.shape) or _FANNED_OUT)
    if job.has_progress and job.progress.corrections:
        return Explanation("its rows are being corrected")
    entry = next(iter(queue_entries(job)), None)
    if spec.variants and position is not None:
        entry = job.progress.subsets.get(spec.variant_number(position))
    if entry is None:
        return Explanation(f"at most {spec.max_running} may run at once")
    return state.dispatcher.explain(entry, state.now)


def explain_element(state: State, job: Job, position: int) -> Explanation:
    if job.has_progress:
        progress = job.progress
        if position in progress.attempts or position not in progress.unfinished:
            return Explanation(_STANDING_BY)
        if position in progress.delayed:
            return Explanation(progress.delayed[position])
        for target, positions in progress.gates.items():
            if position in positions:
                return Explanation(f"waiting for dependency aftercorr:{target}")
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
