"""`submit`: check the jobs, store them, and only then queue them."""

from collections.abc import Sequence
from contextlib import nullcontext

from nestor.broker.core.jobs import admission, corrections
from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.model import waits
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.requests.context import Context, in_steps, reading_request
from nestor.broker.core.requests.specs import check_blobs, check_fit, check_plugins, read_spec
from nestor.protocol import limits, operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.idset import IdSet
from nestor.protocol.operations import SentJob
from nestor.protocol.requests import Submitted
from nestor.protocol.spec import Dependency, digest
from nestor.storage.jobs.corrections import StillActiveError
from nestor.storage.jobs.new_jobs import CheckedSpec, read_jobs
from nestor.storage.jobs.work import SubmitJobs


def submit(
    context: Context,
    *,
    blobs: list[bytes],
    specs: list[bytes],
    jobs: list[SentJob],
    command: bool = False,
    after: list[tuple[Dependency, ...]] | None = None,
) -> Steps[list[Submitted]]:
    state, instance = context.state, context.instance
    by_digest = {digest(blob): blob for blob in blobs}
    with reading_request():
        checked = _check(context, by_digest, specs, jobs, after)
        new_jobs = read_jobs(checked, jobs, after)
    work = SubmitJobs(
        envelope=context.envelope,
        now=state.now,
        specs=checked,
        jobs=new_jobs,
        blobs=by_digest,
        scripts=state.state_dir.scripts,
        command_run=instance.command.run if command else None,
        forgets_bindings=any(each.spec.bound for each in checked) and instance.client_jobs.sweep(),
    )
    submitted = yield from _store_and_admit(context, work)
    return [
        job._replace(notice=notice)
        if not job.existed and (notice := instance.output_paths.claim(job.job, new.spec.spec))
        else job
        for job, new in zip(submitted, new_jobs, strict=True)
    ]


def _check(
    context: Context,
    blobs: dict[bytes, bytes],
    specs: Sequence[bytes],
    jobs: Sequence[SentJob],
    after: Sequence[Sequence[Dependency]] | None,
) -> list[CheckedSpec]:
    if after is not None:
        if len(after) != len(jobs):
            raise RefusedError("a workflow does not have one list of dependencies for each job")
        if len(jobs) > limits.WORKFLOW_JOBS or sum(map(len, after)) > limits.WORKFLOW_DEPENDENCIES:
            raise RefusedError("the workflow has too many jobs or dependencies; split it")
    first_users = {number: name for number, _, name, _ in reversed(jobs)} if after else {}
    checked = []
    for number, packed in enumerate(specs):
        with naming(f"job {first_users.get(number)!s:.60}") if after else nullcontext():
            checked.append(each := read_spec(packed))
            check_blobs(each, blobs)
            check_fit(context.instance, each.spec)
            check_plugins(each.spec)
    return checked


def _store_and_admit(context: Context, work: SubmitJobs) -> Steps[list[Submitted]]:
    """Only the database can tell which active jobs a submit corrects, and it does so by failing."""
    state, paused = context.state, list[Job]()
    try:
        while True:
            context.check_not_stopping()
            try:
                accepted, bound = yield from waits.transact(state, work)
                break
            except StillActiveError as error:
                work = work._replace(paused=work.paused | {error.job})
                if job := state.jobs.get(error.job):
                    paused.append(job)
                    yield from _pause(context, job, error.positions)
        for corrected in accepted.corrected:
            corrections.take_over(state, corrected, accepted.intake)
        admission.admit(state, accepted.intake)
        if bound:
            context.instance.client_jobs.bind(context.envelope.client, bound)
        return accepted.jobs
    finally:
        for job in paused:
            corrections.unpause(state, job)


def _pause(context: Context, job: Job, positions: IdSet) -> Steps[None]:
    """Wait until nothing more can happen to these elements, here or in a fan-out's children."""
    state, lender = context.state, context.instance.lender
    corrections.pause(state, job, positions)
    for child in lender.borrowers_of(job, positions):
        cancel(state, child, None, corrections.REASON)

    def is_still() -> bool:
        is_running = any(position in positions for position in job.attempts)
        return not (is_running or lender.borrowers_of(job, positions))

    yield from waits.until(state, is_still)


SERVED = [in_steps(operations.submit, submit)]
