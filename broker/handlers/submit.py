"""`submit`: check, store, and only then queue."""

import sqlite3
from contextlib import nullcontext
from itertools import repeat
from pathlib import Path

from nestor.broker.core import admission
from nestor.broker.epoch import PLUGIN_KINDS
from nestor.broker.handlers.call import Call
from nestor.broker.handlers.specs import check_blobs, check_fit, read_spec
from nestor.kvs import bindings
from nestor.kvs.submissions import Accepted, NewJob, store
from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.input_files import naming
from nestor.protocol.spec import Dependency, JobSpec, digest
from nestor.protocol.state_dir import write_private
from nestor.scheduler_plugins.registry import load


async def submit(
    call: Call,
    blobs: list[bytes],
    specs: list[bytes],
    jobs: list[tuple[int, list[bytes], str | None, str | None]],
    command: bool = False,
    after: list[tuple[Dependency, ...]] | None = None,
) -> list[tuple[int, bool]]:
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
    new_jobs = []
    for (number, argv, name, key), dependencies in zip(jobs, after or repeat(()), strict=False):
        if not 0 <= number < len(checked):
            raise RefusedError("a job names a spec that was not sent")
        _check_words(argv, name, key, is_child=checked[number].spec.child is not None)
        new_jobs.append(NewJob(checked[number], argv, name, key or None, dependencies))
    now = leader.state.now
    command_run = leader.lifecycle.command.run if command else None
    scripts = {each.spec.script for each in checked if each.spec.script}
    client, binds = call.request.client, any(each.spec.bound for each in checked)
    bound: list[int] = []
    sweeps = binds and leader.service.bound_jobs.sweep()

    def save(database: sqlite3.Connection) -> tuple[list[tuple[int, bool]], Accepted]:
        for script in scripts:
            _keep_script(leader.state_dir.scripts / script.hex(), by_digest.pop(script))
        accepted = store(database, now, new_jobs, by_digest, command_run)
        if sweeps:
            bindings.forget_ended(database)
        if binds:
            for (job, existed), new in zip(accepted.jobs, new_jobs, strict=True):
                if new.spec.spec.bound and not existed:
                    bound.append(job)
            bindings.bind(database, client, bound)
        return accepted.jobs, accepted

    def queue(accepted: Accepted) -> None:
        admission.admit(leader.state, accepted.intake)
        if bound:
            leader.service.bound_jobs.bind(client, bound)

    reply: list[tuple[int, bool]] = await call.write_once(save, queue)
    return reply


def _check_workflow(jobs: int, after: list[tuple[Dependency, ...]]) -> None:
    if len(after) != jobs:
        raise RefusedError("a workflow does not have one list of dependencies for each job")
    if jobs > limits.WORKFLOW_JOBS or sum(map(len, after)) > limits.WORKFLOW_DEPENDENCIES:
        raise RefusedError("the workflow has too many jobs or dependencies; split it")


def _check_words(argv: list[bytes], name: str | None, key: str | None, *, is_child: bool) -> None:
    if not (argv and argv[0]) and not (is_child and not argv):
        raise RefusedError("the command is empty; name a program to run")
    if b"\0" in b"".join(argv):
        raise RefusedError("an argument holds a NUL byte, which no program can take")
    if len(name or "") > limits.NAME_CHARACTERS or len(key or "") > limits.NAME_CHARACTERS:
        raise RefusedError(f"a name or key is at most {limits.NAME_CHARACTERS:,} characters long")


def _check_plugins(spec: JobSpec) -> None:
    """A plugin in a file is left to the child, as the parent runs none of a child's code."""
    for kind in PLUGIN_KINDS:
        if (plugin := getattr(spec.child, kind, None)) and ".py:" not in plugin:
            load(kind, plugin)


def _keep_script(path: Path, text: bytes) -> None:
    if not path.exists():
        write_private(path, text if text.startswith(b"#!") else b"#!/bin/sh\n" + text, mode=0o700)
