"""Making an attempt, and the one way in which it gets its resources."""

from nestor.broker.core.jobs import output_files, signals
from nestor.broker.core.model.attempt import NEW, PLACE, Attempt
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.scheduler_plugins.engine.dispatcher import Running
from nestor.storage.jobs.loading import Tries

_FIRST_TRY = Tries(1, 0, 0)


def next_attempt(state: State, job: Job, position: int, nodes: tuple[str, ...]) -> Attempt:
    before = job.progress.tries.get(position)
    tries = Tries(before.number + 1, before.failures, before.losses) if before else _FIRST_TRY
    attempt = Attempt(state.new_id(), job, position, tries, nodes)
    if job.template.spec.output or job.template.spec.error:
        attempt.collected = output_files.collected_streams(attempt)
    return register(state, attempt)


def register(state: State, attempt: Attempt) -> Attempt:
    state.attempts[attempt.id] = attempt
    attempt.progress.attempts[attempt.position] = attempt.id
    for node in attempt.nodes:
        state.nodes[node].attempts[attempt.id] = attempt
    return attempt


def place(state: State, attempt: Attempt, run: Running | None) -> None:
    """The resources come from the scheduler, from a predecessor, or from an earlier leader.

    `run` is None if they are not on the ledger, as for an attempt that ended between two leaders.
    """
    if queue := attempt.standby_queue:
        node = attempt.nodes[0]
        queue.waiting[node] -= attempt.state is not NEW
        queue.running[node] += 1
        state.standby.nodes_to_fill.add(node)
    attempt.transition(PLACE)
    if run:
        attempt.run, run.owner = run, attempt
        if attempt.job.template.spec.warning:
            signals.schedule_warning(state, attempt)
