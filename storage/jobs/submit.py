"""Storing submitted jobs, or finding that they were submitted before.

This runs inside the transaction that makes the jobs durable, so what it looks up cannot change
under it, and a refusal leaves nothing behind.
"""

import os
import sqlite3
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.idset import IdSet
from nestor.protocol.requests import Submitted
from nestor.protocol.spec import Dependency, JobSpec, digest
from nestor.protocol.states import CANCELLED
from nestor.protocol.wire import pack
from nestor.storage.database import get_fact, set_fact
from nestor.storage.jobs import corrections
from nestor.storage.jobs.corrections import Corrected, Correction
from nestor.storage.jobs.loading import Intake, StoredJob, indexes_of
from nestor.storage.jobs.new_jobs import CheckedSpec, NewJob, checked_spec
from nestor.storage.jobs.repeats import Earlier, claim, find_earlier, job_with_key
from nestor.storage.jobs.rows import add_events
from nestor.storage.statements import insert

_INSERT_JOBS = (
    "INSERT INTO jobs"
    " (id, spec, size, name, key, fingerprint, command_run, submitted_at, held,"
    " is_worker, argv)"
)


class Accepted(NamedTuple):
    jobs: list[Submitted]
    intake: Intake  # the new jobs, and what they and the corrected ones need
    corrected: list[Corrected]


def store(
    database: sqlite3.Connection,
    now: float,
    jobs: Sequence[NewJob],
    blobs: dict[bytes, bytes],
    command_run: int | None,
    paused: Container[int] = (),
) -> Accepted:
    """`command_run` counts the runs of COMMAND, if that is who submits.

    Raises StillActiveError if it has to correct a job that is neither over nor `paused`.
    """
    submission = _Submission(database, now, blobs, command_run, paused)
    for job in jobs:
        submission.add(job)
    return submission.finish()


class _Submission:
    def __init__(
        self,
        database: sqlite3.Connection,
        now: float,
        blobs: dict[bytes, bytes],
        command_run: int | None,
        paused: Container[int],
    ) -> None:
        self._database = database
        self._now = now
        self._command_run = command_run
        self._paused = paused
        self._first_id = self._next_id = int(get_fact(database, "next_job", 1))
        self._accepted = Accepted([], Intake(blobs=dict(blobs)), [])
        self._keys: dict[str, tuple[int, bytes | None]] = {}
        self._rows: list[tuple[Any, ...]] = []
        self._with_counterparts: dict[bytes, CheckedSpec] = {}

    def add(self, job: NewJob) -> None:
        checked, argv, name, key, after = job
        if after:  # first, so that a job is an earlier one only if it waits for the same jobs
            checked = self._with_dependencies(checked, after)
        spec, packed_argv = checked.spec, pack(argv)
        # A client that ran its own COMMAND or workers is gone, and so is the use of such a job.
        run = None if key or (spec.bound and not spec.attached) else self._command_run
        fingerprint = digest(pack((checked.identity, packed_argv, name))) if key or run else None
        family = corrections.family(spec, packed_argv, name) if run and spec.items else None
        found = None
        if key:
            found = self._find_by_key(key, fingerprint)
        elif run and run > 1:
            found = self._repeat(spec, fingerprint, run)
            if family and not found:
                found = self._correct(spec, family, fingerprint, run)
        self._accepted.jobs.append(found or Submitted(self._next_id, existed=False))
        if found and found.existed:
            return
        for dependency in spec.dependencies:
            if not 0 < dependency.job < self._next_id:  # only pointing back, they form no cycle
                raise _no_such_job(dependency)
            if dependency.kind == "aftercorr":
                self._with_counterparts[checked.digest] = checked
        if found:
            return
        number, now, intake = self._next_id, self._now, self._accepted.intake
        intake.blobs[checked.digest] = checked.packed
        intake.jobs.append(StoredJob(number, checked.digest, packed_argv, now, held=spec.held))
        name = name or (_printable(os.path.basename(argv[0])) if argv else "instance")
        row = (number, checked.digest, checked.size, name, key, fingerprint, run, now, spec.held)
        self._rows.append((*row, bool(spec.child and spec.child.serves), packed_argv))
        if family:
            insert(self._database, "INSERT INTO sweeps", [(family, number)])
        self._next_id += 1

    def finish(self) -> Accepted:
        database, accepted = self._database, self._accepted
        if self._rows or accepted.corrected:
            insert(database, "INSERT OR IGNORE INTO blobs", list(accepted.intake.blobs.items()))
            insert(database, _INSERT_JOBS, self._rows)
            add_events(database, [(self._now, r[0], None, "submitted", None) for r in self._rows])
            set_fact(database, "next_job", self._next_id)
        accepted.intake.add_needs(database, [each.stored for each in accepted.corrected])
        accepted.intake.check_dependencies()
        for checked in self._with_counterparts.values():
            _check_counterparts(database, checked)
        return accepted

    def _find_by_key(self, key: str, fingerprint: bytes | None) -> Submitted | None:
        known = self._keys.get(key) or job_with_key(self._database, key)
        if known and known[1] != fingerprint:
            raise RefusedError(
                f"the key {key!r} is job {known[0]}, another request; choose a new key"
            )
        self._keys[key] = known or (self._next_id, fingerprint)
        return Submitted(known[0], existed=True) if known else None

    def _repeat(self, spec: JobSpec, fingerprint: bytes | None, run: int) -> Submitted | None:
        """The first equal job of an earlier run of COMMAND that this run has not matched yet."""
        database = self._database
        while earlier := find_earlier(database, fingerprint, run):
            outdated = corrections.outdated_positions(database, spec, earlier.run)
            awaited = corrections.awaited_correction(database, earlier.job, earlier.run)
            if self._must_be_new(spec, earlier, outdated, awaited):
                claim(database, earlier, None)
                continue
            claim(database, earlier, run)
            if outdated:
                return self._note(self._correction(earlier.job, run).repeat(outdated))
            notice = None
            if awaited and outdated is None:
                notice = (
                    f"a job that was submitted after job {awaited} had ended is not run again, "
                    "though that was corrected; if it uses the results, give it a --dependency"
                )
            return Submitted(earlier.job, True, notice)
        return None

    @staticmethod
    def _must_be_new(
        spec: JobSpec, earlier: Earlier, outdated: IdSet | None, awaited: int | None
    ) -> bool:
        if spec.bound:  # it cannot run again, and its output would be handed out once more
            return earlier.state == CANCELLED or bool(outdated or awaited)
        return earlier.is_purged and bool(outdated)

    def _correct(
        self, spec: JobSpec, family: bytes, fingerprint: bytes | None, run: int
    ) -> Submitted | None:
        database = self._database
        if not (earlier := corrections.find_earlier(database, family, run)):
            return None
        job, last_run = earlier
        outdated = corrections.outdated_positions(database, spec, last_run) or IdSet()
        set_fact(database, "next_job", self._next_id)  # the replaced rows may take an id
        correction = self._correction(job, run)
        if not (corrected := correction.replace_rows(spec, self._accepted.intake.blobs, outdated)):
            return None
        self._next_id = get_fact(database, "next_job")
        database.execute("UPDATE jobs SET fingerprint = ? WHERE id = ?", (fingerprint, job))
        return self._note(corrected)

    def _correction(self, job: int, run: int) -> Correction:
        return Correction(self._database, self._now, job, run, self._paused)

    def _note(self, corrected: Corrected) -> Submitted:
        self._accepted.corrected.append(corrected)
        return Submitted(corrected.stored.id, False, corrected.notice)

    def _with_dependencies(self, checked: CheckedSpec, after: Sequence[Dependency]) -> CheckedSpec:
        """Give ids to a workflow's dependencies. An id that it has yet to get names none."""
        earlier, resolved = self._accepted.jobs, []
        for dependency in after:
            kind, job, element = dependency
            if not -len(earlier) <= job < self._first_id:
                raise _no_such_job(dependency)
            resolved.append(Dependency(kind, earlier[-job - 1].job if job < 0 else job, element))
        return checked_spec(checked.spec._replace(dependencies=tuple(dict.fromkeys(resolved))))


def _printable(word: bytes) -> str:
    return word.decode(errors="replace")[:256]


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
