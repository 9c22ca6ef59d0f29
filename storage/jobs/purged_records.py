"""The records that `status` and `wait` show of a purged job, from what is kept of it."""

import sqlite3
from collections.abc import Sequence

from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError
from nestor.protocol.replies import JobRecord
from nestor.protocol.spec import JobSpec
from nestor.protocol.states import COMPLETED, PENDING, PURGED, STATES
from nestor.storage.jobs.purged_jobs import PurgedJob, find_purged
from nestor.storage.jobs.records import Element, JobColumns, RecordedJob, find_job


def find_outcome(database: sqlite3.Connection, job: int) -> RecordedJob:
    """Like `find_job`, for what can still be told of a job that was purged."""
    try:
        return find_job(database, job)
    except RefusedError:
        if purged := find_purged(database, job):
            return _PurgedRecord(purged)
        raise


class _PurgedRecord(RecordedJob):
    """It has no database, so it answers only for records and elements."""

    def __init__(self, purged: PurgedJob) -> None:
        self._purged = purged
        self._outcomes = outcomes = purged.outcomes
        self._job = JobColumns(
            purged.id,
            spec=b"",
            size=sum(map(len, outcomes.ended.values())),
            name=purged.name,
            argv=b"",
            submitted_at=purged.submitted_at,
            state=purged.state,
            reason=PURGED,
            started_at=None,
            ended_at=purged.ended_at,
            cpu_seconds=None,
            max_rss_bytes=None,
            **{state: len(outcomes.ended.get(state, ())) for state in STATES if state != PENDING},
        )
        self.spec = JobSpec(indexes=outcomes.indexes)
        self._indexes = Indexes(outcomes.indexes) if outcomes.indexes else None
        self._command = ()

    def _record(self, element: Element) -> JobRecord:
        record = super()._record(element)
        if self._indexes is None:
            record |= {"exit_code": self._purged.exit_code, "signal": self._purged.signal}
        return record

    def element_record(self, element: Element) -> JobRecord:
        record = super().element_record(element)
        return record | {"exit_code": 0} if element.state == COMPLETED else record

    def _between(self, start: int, stop: int, states: Sequence[str]) -> list[Element]:
        return sorted(
            Element(position, state, None, PURGED, self._job.ended_at)
            for state, positions in self._outcomes.ended.items()
            if state in states
            for bounds in positions.within(start, stop)
            for position in range(*bounds)
        )

    def _count_attempts(self) -> int:
        return 0

    def _recent_nodes(self) -> list[str]:
        return []
