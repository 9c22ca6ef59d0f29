"""The rows that the job core produces, and how a batch of them is written."""

import sqlite3
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nestor.storage.database import set_fact
from nestor.storage.statements import insert


class JobRow(NamedTuple):
    """What changes of a job."""

    id: int
    spec: bytes
    state: str
    reason: str | None
    held: bool
    started_at: float | None
    ended_at: float | None
    frontier: int
    running: int
    completed: int
    failed: int
    timeout: int
    cancelled: int
    cpu_seconds: float
    max_rss_bytes: int | None


class AttemptRow(NamedTuple):
    job: int
    position: int
    number: int
    final: bool
    failures: int
    losses: int
    state: str
    reason: str | None
    exit_code: int | None
    signal: int | None
    nodes: str
    started_at: float | None
    ended_at: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    output: bytes | None


class SpanRow(NamedTuple):
    job: int
    start: int
    stop: int
    state: str
    reason: str | None
    at: float
    cause: int | None = None
    child: int | None = None
    chunk: int | None = None


EventRow = tuple[float, int | None, int | None, str, str | None]  # at, job, index, kind, detail


@dataclass
class Rows:
    jobs: list[JobRow] = field(default_factory=list)
    attempts: list[AttemptRow] = field(default_factory=list)
    spans: list[SpanRow] = field(default_factory=list)
    events: list[EventRow] = field(default_factory=list)
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    grants: dict[int, bytes | None] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def write(self, database: sqlite3.Connection) -> None:
        insert(database, "INSERT OR IGNORE INTO blobs", list(self.blobs.items()))
        database.executemany(_UPDATE_JOB, self.jobs)
        insert(database, "REPLACE INTO attempts", self.attempts)
        insert(database, "REPLACE INTO spans", self.spans)
        add_events(database, self.events)
        for job, grant in self.grants.items():
            if grant is None:
                database.execute("DELETE FROM grants WHERE job = ?", (job,))
            else:
                database.execute("REPLACE INTO grants VALUES (?, ?)", (job, grant))
        for name, value in self.facts.items():
            set_fact(database, name, value)


_UPDATE_JOB = "UPDATE jobs SET {} WHERE id = ?1".format(
    ", ".join(f"{name} = ?{number}" for number, name in enumerate(JobRow._fields[1:], 2))
)


def add_events(database: sqlite3.Connection, events: list[EventRow]) -> None:
    insert(database, "INSERT INTO events (at, job, element, kind, detail)", events)
