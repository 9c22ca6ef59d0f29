"""Jobs with equal specs share one template, so that a waiting job costs little memory."""

from collections.abc import Mapping

from nestor.broker.core.jobs import standby
from nestor.broker.core.model.job import Environment, Job, Template
from nestor.broker.core.model.state import State
from nestor.protocol.arrays import Indexes, Items
from nestor.protocol.invocation import shared_streams
from nestor.protocol.spec import JobSpec, program_name, unpack_spec
from nestor.scheduler_plugins.engine.dispatcher import Demand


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
    demand = Demand(
        spec.shape, spec.time_limit, spec.priority, spec.deadline, preemptible=spec.preemptible
    )
    template = state.templates[digest] = Template(
        spec=spec,
        indexes=Indexes(spec.indexes) if spec.indexes else None,
        items=items,
        shared_streams=shared_streams(spec),
        digest=digest,
        environment=environment,
        standby_queue=standby.queue_for(state, spec),
        demand=demand,
    )
    return template


def use_template(job: Job, template: Template) -> None:
    """Give a job that is out of the queue its spec, and the demand that follows from it."""
    program = program_name(job.argv)
    if template.demand.program != program:
        template.demand = template.demand._replace(program=program)
    job.template, job.demand = template, template.demand
