"""The work in the database that a leader's core can ask for, beyond writing its rows.

Each is plain data with a `run` method, which the leader calls on the database's thread.
"""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from nestor.protocol.ids import JobId
from nestor.protocol.requests import Envelope, Submitted
from nestor.protocol.states import INTERRUPTED, RUNNING
from nestor.storage import receipts
from nestor.storage.jobs import bindings
from nestor.storage.jobs.job_control import Selection, read_targets
from nestor.storage.jobs.loading import Intake
from nestor.storage.jobs.new_jobs import CheckedSpec, NewJob, keep_scripts
from nestor.storage.jobs.records import as_glob
from nestor.storage.jobs.retry import Retried, retry
from nestor.storage.jobs.submit import Accepted, store
from nestor.storage.jobs.totals import Totals, read_totals

T_co = TypeVar("T_co", covariant=True)


class Work(Protocol[T_co]):
    def run(self, database: sqlite3.Connection) -> T_co: ...


class StoreJobs(NamedTuple):
    """Jobs that the instance submits to itself."""

    now: float
    jobs: Sequence[NewJob]
    blobs: dict[bytes, bytes]

    def run(self, database: sqlite3.Connection) -> Accepted:
        return store(database, self.now, self.jobs, self.blobs, None)


class SubmitJobs(NamedTuple):
    """A client's jobs. The result also has the ids of those that are now bound to the client."""

    envelope: Envelope
    now: float
    specs: Sequence[CheckedSpec]
    jobs: Sequence[NewJob]
    blobs: dict[bytes, bytes]
    scripts: Path
    command_run: int | None
    forgets_bindings: bool  # of the jobs that have ended
    paused: frozenset[int] = frozenset()

    def run(self, database: sqlite3.Connection) -> tuple[Accepted, list[int]]:
        if earlier := receipts.recall(database, self.envelope):
            return Accepted(list(map(Submitted._make, earlier[0])), Intake(), []), []
        blobs = keep_scripts(self.scripts, self.specs, self.blobs)
        accepted = store(database, self.now, self.jobs, blobs, self.command_run, self.paused)
        if self.forgets_bindings:
            bindings.forget_ended(database)
        pairs = zip(accepted.jobs, self.jobs, strict=True)
        bound = [each.job for each, new in pairs if new.spec.spec.bound and not each.existed]
        bindings.bind(database, self.envelope.client, bound)
        receipts.remember(database, self.envelope, accepted.jobs, self.now)
        return accepted, bound


class RetryJobs(NamedTuple):
    envelope: Envelope
    now: float
    jobs: Sequence[str] | None
    states: Sequence[str]
    name: str | None
    changes: dict[str, Any]

    def run(self, database: sqlite3.Connection) -> Retried:
        if earlier := receipts.recall(database, self.envelope):
            return Retried(earlier[0], Intake())
        retried = retry(database, self.now, self.jobs, self.states, self.name, self.changes)
        receipts.remember(database, self.envelope, retried.ids, self.now)
        return retried


class PreviewRetry(NamedTuple):
    """The specs that a retry would give its jobs."""

    retry: RetryJobs

    def run(self, database: sqlite3.Connection) -> list[bytes]:
        database.execute("BEGIN")
        try:
            intake = self.retry.run(database).intake
            return [intake.blobs[digest] for digest in {job.spec for job in intake.jobs}]
        finally:
            database.execute("ROLLBACK")


class FindJobs(NamedTuple):
    """The ids that a selection lists and, if it has a name, the active jobs that match that."""

    selection: Selection
    whole: bool

    def run(self, database: sqlite3.Connection) -> tuple[list[tuple[str, JobId]], set[int] | None]:
        targets = read_targets(database, self.selection, whole=self.whole)
        if not self.selection.name:
            return targets, None
        query = "SELECT id FROM jobs WHERE ended_at IS NULL AND name GLOB ?"
        return targets, {job for (job,) in database.execute(query, (as_glob(self.selection.name),))}


class CountResults(NamedTuple):
    """How many attempts of a job have ended, other than by being interrupted."""

    job: int

    def run(self, database: sqlite3.Connection) -> int:
        query = "SELECT count(*) FROM attempts WHERE job = ? AND state NOT IN (?, ?)"
        return int(database.execute(query, (self.job, RUNNING, INTERRUPTED)).fetchone()[0])


class ReadTotals(NamedTuple):
    def run(self, database: sqlite3.Connection) -> Totals:
        return read_totals(database)
