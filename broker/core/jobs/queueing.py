"""Keeping the scheduler's queue in step with what each job has ready."""

from collections.abc import Mapping

from nestor.broker.core.jobs import subsets
from nestor.broker.core.model.job import Environment, Job, Lane, Template
from nestor.broker.core.model.state import State
from nestor.protocol.arrays import Indexes, Items
from nestor.protocol.idset import IdSet
from nestor.protocol.invocation import shared_streams
from nestor.protocol.orders import Recall
from nestor.protocol.spec import JobSpec, program_name, unpack_spec
from nestor.scheduler_plugins.engine.dispatcher import Demand


def refresh(state: State, job: Job) -> None:
    """Offer the scheduler as many of a job's elements as may start now."""
    spec = job.template.spec
    if job.held or job.blockers or spec.fan_out or (job.touched and job.progress.corrections):
        count = 0
    else:
        count = len(job.progress.ready) if job.touched else job.template.size
        if spec.max_running is not None:
            count = min(count, max(spec.max_running - len(job.progress.attempts), 0))
    if spec.variants:
        ready = job.progress.ready
        if count and state.last_standby:
            recall_standby(state)
        subsets.offer(state, job, ready if count == len(ready) else ready.first(count))
    elif count != job.count:
        if not job.count and state.last_standby and rank(job) < state.last_standby:
            recall_standby(state)
        state.dispatcher.offer(job, count)


def withdraw(state: State, job: Job) -> None:
    """Take a job out of the queue, so that it can be changed."""
    if job.template.spec.variants:
        subsets.offer(state, job, IdSet())
    state.dispatcher.offer(job, 0)


def rank(job: Job) -> tuple[int, float]:
    return -job.demand.priority, job.place


def recall_standby(state: State) -> None:
    """Take back every attempt that stands by, as the order that put it there no longer holds."""
    state.last_standby = None
    for node in {node for lane in state.lanes.values() for node in +lane.standby}:
        state.outbox[node].append(Recall())


def avoid(state: State, job: Job, nodes: frozenset[str]) -> None:
    state.dispatcher.offer(job, 0)
    job.avoid = nodes
    refresh(state, job)


def get_template(state: State, digest: bytes, blobs: Mapping[bytes, bytes]) -> Template:
    if template := state.templates.get(digest):
        return template
    spec = unpack_spec(blobs[digest])
    environment = state.environments.get(spec.environment)
    if environment is None:
        environment = Environment(spec.environment, blobs[spec.environment])
        state.environments[spec.environment] = environment
    items = Items(blobs[spec.items], spec.columns) if spec.items else None
    return add_template(state, digest, spec, environment, items)


def add_template(
    state: State, digest: bytes, spec: JobSpec, environment: Environment, items: Items | None
) -> Template:
    lane = None
    is_special = spec.child or spec.once or spec.bound or spec.max_failures or spec.variants
    if spec.shape.tasks == 1 and not is_special:
        lane = state.lanes.setdefault(spec.shape, Lane(state.new_id()))
    demand = Demand(
        spec.shape, spec.time_limit, spec.priority, spec.deadline, preemptible=spec.preemptible
    )
    indexes = Indexes(spec.indexes) if spec.indexes else None
    template = state.templates[digest] = Template(
        digest, spec, environment, indexes, items, lane, demand, shared_streams(spec)
    )
    return template


def use_template(job: Job, template: Template) -> None:
    """Give a job that is out of the queue its spec, and the demand that follows from it."""
    program = program_name(job.argv)
    if template.demand.program != program:
        template.demand = template.demand._replace(program=program)
    job.template, job.demand = template, template.demand
