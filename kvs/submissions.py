"""Storing submitted jobs, or finding that they were submitted before.

This runs inside the transaction that makes the jobs durable, so what it looks up cannot change
under it, and a refusal leaves nothing behind.
"""

import os
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from nestor.kvs.database import get_fact, set_fact
from nestor.kvs.repeats import claim_earlier, job_with_key
from nestor.kvs.rows import add_events, insert
from nestor.kvs.stored_jobs import Intake, StoredJob, indexes_of
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.spec import Dependency, JobSpec, digest, identity, pack_spec
from nestor.protocol.wire import pack


class CheckedSpec(NamedTuple):
    spec: JobSpec
    packed: bytes
    digest: bytes
    identity: bytes
    size: int


class NewJob(NamedTuple):
    spec: CheckedSpec
    argv: Sequence[bytes]
    name: str | None
    key: str | None
    after: Sequence[Dependency] = ()  # in a workflow, in place of those of its spec


class Accepted(NamedTuple):
    jobs: list[tuple[int, bool]]  # each id, and whether that job existed already
    intake: Intake


def store(
    database: sqlite3.Connection,
    now: float,
    jobs: Sequence[NewJob],
    blobs: dict[bytes, bytes],
    command_run: int | None,
) -> Accepted:
    """`command_run` counts the runs of COMMAND, if that is who submits."""
    first_id = next_id = get_fact(database, "next_job", 1)
    accepted = Accepted([], Intake(blobs=dict(blobs)))
    keys: dict[str, tuple[int, bytes | None]] = {}
    rows = []
    with_counterparts: dict[bytes, CheckedSpec] = {}
    for checked, argv, name, key, after in jobs:
        if after:  # first, so that a job is an earlier one only if it waits for the same jobs
            checked = _with_dependencies(checked, after, accepted.jobs, first_id)
        spec, packed_argv = checked.spec, pack(argv)
        # A client that ran its own COMMAND or workers is gone, and so is the use of such a job.
        run = None if key or (spec.bound and not spec.attached) else command_run
        fingerprint = digest(pack((checked.identity, packed_argv, name))) if key or run else None
        existing = None
        if key:
            existing = _find_by_key(database, keys, key, fingerprint)
            keys[key] = (existing or next_id, fingerprint)
        elif run and run > 1:
            existing = claim_earlier(database, fingerprint, run, spec.bound)
        accepted.jobs.append((existing or next_id, existing is not None))
        if existing:
            continue
        for dependency in spec.dependencies:
            if not 0 < dependency.job < next_id:  # only pointing back, they form no cycle
                raise _no_such_job(dependency)
            if dependency.kind == "aftercorr":
                with_counterparts[checked.digest] = checked
        accepted.intake.blobs[checked.digest] = checked.packed
        accepted.intake.jobs.append(
            StoredJob(next_id, checked.digest, packed_argv, now, held=spec.held)
        )
        name = name or (_printable(os.path.basename(argv[0])) if argv else "instance")
        row = (next_id, checked.digest, checked.size, name, key, fingerprint, run, now, spec.held)
        rows.append((*row, bool(spec.child and spec.child.serves), packed_argv))
        next_id += 1
    if rows:
        insert(database, "INSERT OR IGNORE INTO blobs", list(accepted.intake.blobs.items()))
        insert(database, _INSERT_JOBS, rows)
        add_events(
            database, [(now, job, None, "submitted", None) for job in range(first_id, next_id)]
        )
        set_fact(database, "next_job", next_id)
    accepted.intake.add_needs(database)
    for checked in with_counterparts.values():
        _check_counterparts(database, checked)
    return accepted


_INSERT_JOBS = (
    "INSERT INTO jobs"
    " (id, spec, size, name, key, fingerprint, command_run, submitted_at, held,"
    " is_worker, argv)"
)


def _printable(word: bytes) -> str:
    return word.decode(errors="replace")[:256]


def _find_by_key(
    database: sqlite3.Connection,
    keys: dict[str, tuple[int, bytes | None]],
    key: str,
    fingerprint: bytes | None,
) -> int | None:
    known = keys.get(key) or job_with_key(database, key)
    if known and known[1] != fingerprint:
        raise RefusedError(f"the key {key!r} is job {known[0]}, another request; choose a new key")
    return known[0] if known else None


def _with_dependencies(
    checked: CheckedSpec,
    after: Sequence[Dependency],
    earlier: list[tuple[int, bool]],
    first_id: int,
) -> CheckedSpec:
    """Give ids to a workflow's dependencies. An id that it has yet to get is no way to name one."""
    resolved = []
    for dependency in after:
        kind, job, element = dependency
        if not -len(earlier) <= job < first_id:
            raise _no_such_job(dependency)
        resolved.append(Dependency(kind, earlier[-job - 1][0] if job < 0 else job, element))
    spec = checked.spec._replace(dependencies=tuple(dict.fromkeys(resolved)))
    packed = pack_spec(spec)
    return CheckedSpec(spec, packed, digest(packed), identity(spec), checked.size)


def _no_such_job(dependency: Dependency) -> RefusedError:
    kind, job, _ = dependency
    return RefusedError(f"the dependency {kind}:{job} names no job of this instance")


def _check_counterparts(database: sqlite3.Connection, checked: CheckedSpec) -> None:
    for kind, job, _ in checked.spec.dependencies:
        if kind == "aftercorr":
            theirs = indexes_of(database, job)
            if len(Indexes(checked.spec.indexes).positions(theirs)) < checked.size:
                raise RefusedError(
                    f"aftercorr:{job} needs two arrays, and an element there for each one here"
                )
