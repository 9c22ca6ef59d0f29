"""Running the scheduler, and turning its decisions into attempts."""

from nestor.broker.core.jobs import ending, launches, placing, standby, subsets
from nestor.broker.core.jobs.queueing import avoid, rank
from nestor.broker.core.jobs.successors import successor_comes_first
from nestor.broker.core.model.attempt import LINE_UP, KillReason
from nestor.broker.core.model.job import Job, Subset
from nestor.broker.core.model.state import State
from nestor.protocol.states import INTERRUPTED
from nestor.scheduler_plugins.engine.dispatcher import Denied, Preempt, Running


def schedule(state: State) -> list[Running | Denied]:
    """Returns the decisions about those entries of the queue that are not jobs."""
    avoiding, others = [], []
    for decision in state.dispatcher.schedule(state.now):
        if isinstance(decision, Preempt):
            reason = KillReason(INTERRUPTED, f"preempted by job {decision.by.id}")
            for victim in decision.victims:
                ending.kill(state, victim.owner, reason)
        elif isinstance(decision, Running) and isinstance(decision.job, Job):
            _start(state, decision.job, decision.job.progress.ready.pop_lowest(), decision)
            if decision.job.avoid:
                avoiding.append(decision.job)
        elif isinstance(decision, Running) and isinstance(decision.job, Subset):
            _start(state, decision.job.job, subsets.take(decision.job), decision)
        else:
            others.append(decision)
    for job in avoiding:
        avoid(state, job, frozenset())
    while state.standby.nodes_to_fill:
        _line_up(state, state.standby.nodes_to_fill.pop())
    while state.dispatcher.faults:
        state.plugin_fault = state.dispatcher.faults.pop(0)
        state.record("plugin-fault", state.plugin_fault)
    return others


def _start(state: State, job: Job, position: int, run: Running) -> None:
    attempt = placing.next_attempt(state, job, position, run.allocation.nodes)
    if not successor_comes_first(state, job):
        attempt.standby_queue = job.template.standby_queue
    placing.place(state, attempt, run)
    for hook in state.hooks.takes_launch:
        if hook(attempt):
            return
    for node, launch in launches.for_each_node(state, attempt):
        launches.send(state, job, node, launch)


def _line_up(state: State, node: str) -> None:
    """Have the jobs at the head stand by on a node, behind short attempts of their own shape."""
    dispatcher = state.dispatcher
    job = dispatcher.head()
    while isinstance(job, Job) and (taken := min(standby.room(state, job, node), job.count)) > 0:
        queue, offered = job.template.standby_queue, job.count
        dispatcher.offer(job, offered - taken)
        following = dispatcher.head()
        is_last = not (isinstance(following, Job) and following.template.standby_queue is queue)
        if is_last or successor_comes_first(state, job):
            # One stays in the queue, or what is behind it could pass those that stand by.
            taken, following = taken - 1, None
            dispatcher.offer(job, offered - taken)
        for _ in range(taken):
            attempt = placing.next_attempt(state, job, job.progress.ready.pop_lowest(), (node,))
            attempt.standby_queue = queue
            attempt.transition(LINE_UP)
            launches.send(state, job, node, launches.describe(state, attempt))
        assert queue
        queue.waiting[node] += taken
        state.standby.last_rank = rank(job)
        job = following
