"""`submit`: check, store, and only then queue."""

import sqlite3
from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from functools import partial

from nestor.broker.core.jobs import admission, corrections
from nestor.broker.core.model.job import Job
from nestor.broker.leader.handlers.call import Call
from nestor.broker.leader.handlers.specs import check_blobs, check_fit, read_spec
from nestor.broker.leader.loop import Leader
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.operations import SentJob
from nestor.protocol.requests import Submitted
from nestor.protocol.spec import Dependency, JobSpec, digest
from nestor.scheduler_plugins.registry import load
from nestor.storage.epoch import PLUGIN_KINDS
from nestor.storage.jobs import bindings
from nestor.storage.jobs.corrections import StillActiveError
from nestor.storage.jobs.new_jobs import NewJob, keep_scripts, read_jobs
from nestor.storage.jobs.submit import Accepted, store

Save = Callable[[sqlite3.Connection, Container[int]], tuple[list[Submitted], Accepted]]


async def submit(
    call: Call,
    blobs: list[bytes],
    specs: list[bytes],
    jobs: list[SentJob],
    command: bool = False,
    after: list[tuple[Dependency, ...]] | None = None,
) -> list[Submitted]:
    """`after` makes the jobs a workflow, and has the dependencies of each."""
    if after is not None:
        _check_workflow(len(jobs), after)
    leader = call.leader
    by_digest = {digest(blob): blob for blob in blobs}
    first_users = {number: name for number, _, name, _ in reversed(jobs)} if after else {}
    checked = []
    for number, packed in enumerate(specs):
        with naming(f"job {first_users.get(number)!s:.60}") if after else nullcontext():
            checked.append(each := read_spec(packed))
            check_blobs(each, by_digest)
            check_fit(leader.state, each.spec)
            _check_plugins(each.spec)
    new_jobs = read_jobs(checked, jobs, after)
    command_run = leader.lifecycle.command.run if command else None
    client, binds = call.request.client, any(each.spec.bound for each in checked)
    bound: list[int] = []
    sweeps = binds and leader.service.bound_jobs.sweep()

    def save(
        database: sqlite3.Connection, paused: Container[int]
    ) -> tuple[list[Submitted], Accepted]:
        rest = keep_scripts(leader.state_dir.scripts, checked, by_digest)
        accepted = store(database, leader.state.now, new_jobs, rest, command_run, paused)
        if sweeps:
            bindings.forget_ended(database)
        if binds:
            for (job, existed, _), new in zip(accepted.jobs, new_jobs, strict=True):
                if new.spec.spec.bound and not existed:
                    bound.append(job)
            bindings.bind(database, client, bound)
        return accepted.jobs, accepted

    def queue(accepted: Accepted) -> None:
        for corrected in accepted.corrected:
            job = corrections.take_over(leader.state, corrected, accepted.intake)
            leader.spawn(_finish_correction(leader, job))
        admission.admit(leader.state, accepted.intake)
        if bound:
            leader.service.bound_jobs.bind(client, bound)

    reply = await _save_once_paused(call, save, queue)
    return _with_clashes(call, list(map(Submitted._make, reply)), new_jobs)


async def _save_once_paused(
    call: Call, save: Save, queue: Callable[[Accepted], None]
) -> list[Submitted]:
    """Only the database can tell which active jobs a submit corrects, and it does so by failing."""
    leader, state = call.leader, call.leader.state
    paused: dict[int, Job | None] = {}
    try:
        while True:
            try:
                reply: list[Submitted] = await call.write_once(lambda db: save(db, paused), queue)
                return reply
            except StillActiveError as error:
                leader.now()
                if job := paused.setdefault(error.job, state.jobs.get(error.job)):
                    corrections.pause(state, job, error.positions)
                    leader.wake()
                    await leader.until(partial(corrections.is_still, state, job, error.positions))
    finally:
        leader.now()
        for job in filter(None, paused.values()):
            corrections.unpause(state, job)


async def _finish_correction(leader: Leader, job: Job) -> None:
    """If rows were only removed, no element is left to run that would have its files rewritten."""
    failure = None
    if job.template.replaces_shared_files:
        failure = await leader.collector.rewrite(job.id, job.template)
    leader.now()
    if failure:
        job.progress.reason = f"its output file is out of date: {failure}"
    corrections.unpause(leader.state, job)
    leader.wake()


def _with_clashes(call: Call, jobs: list[Submitted], new_jobs: Sequence[NewJob]) -> list[Submitted]:
    paths = call.leader.service.output_paths
    return [
        job._replace(notice=notice)
        if not job.existed and (notice := paths.claim(job.job, new.spec.spec))
        else job
        for job, new in zip(jobs, new_jobs, strict=True)
    ]


def _check_workflow(jobs: int, after: list[tuple[Dependency, ...]]) -> None:
    if len(after) != jobs:
        raise RefusedError("a workflow does not have one list of dependencies for each job")
    if jobs > limits.WORKFLOW_JOBS or sum(map(len, after)) > limits.WORKFLOW_DEPENDENCIES:
        raise RefusedError("the workflow has too many jobs or dependencies; split it")


def _check_plugins(spec: JobSpec) -> None:
    """A plugin in a file is left to the child, as the parent runs none of a child's code."""
    for kind in PLUGIN_KINDS:
        if (plugin := getattr(spec.child, kind, None)) and ".py:" not in plugin:
            load(kind, plugin)
