"""What the core adds to the records of the database, for `status` and `top`. It changes nothing."""

from collections.abc import Iterable
from typing import Any

from nestor.broker.core.instance.instance import Instance
from nestor.broker.core.jobs import reasons
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.protocol.replies import Info, Load
from nestor.protocol.states import ACTIVE, PENDING


class LiveView:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._state = instance.state

    @property
    def is_stopping(self) -> bool:
        return self._state.is_stopping

    @property
    def needs_commit(self) -> bool:
        """Whether the database is behind, and a commit can help that."""
        return not (self._state.is_synced or self._state.storage_failure)

    def info(self) -> Info:
        return self._instance.info()

    def load(self) -> Load:
        return self._state.dispatcher.load()

    def front_of_queue(self, count: int) -> list[int]:
        return list(dict.fromkeys(job.id for job in self._state.dispatcher.first(count)))

    def holding(self, job_id: int) -> dict[str, float] | None:
        """What a running job holds now, as it may have grown or shrunk. None for an array."""
        job = self._state.jobs.get(job_id)
        attempt = job and not job.template.indexes and self._state.attempt_at(job, 0)
        return attempt.run.allocation.totals() if attempt and attempt.run else None

    def explain(self, records: Iterable[Any], *, with_counts: bool = True) -> None:
        """Say in the records of jobs and elements why each waits, and until when."""
        state = self._state
        for record in records:
            job = state.jobs.get(int(record["id"].partition("_")[0]))
            if job is None or record["state"] not in ACTIVE:
                continue
            indexes, index = job.template.indexes, record.get("index")
            if indexes and index is None:
                counts = reasons.count_reasons(state, job)
                record["reason"] = next(iter(counts), None)
                if with_counts:
                    record["reasons"] = counts
                if queue_entries(job):
                    record["expected_start"] = reasons.explain(state, job).expected_start
            elif record["state"] == PENDING:
                position = indexes.position(index or 0) if indexes else 0
                why = reasons.explain_element(state, job, position or 0)
                record["reason"], record["expected_start"] = why
