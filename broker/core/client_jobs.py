"""Jobs that are bound to the client that submitted them, such as those of `run` and `alloc`.

They are cancelled when the client goes, unless it comes back in time, and they never start over.
"""

from collections import Counter
from collections.abc import Container, Mapping
from functools import partial

from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.model.job import Job
from nestor.broker.core.model.state import State
from nestor.broker.core.model.timers import Timer
from nestor.storage.jobs.loading import CUT_OFF

MIN_RETURN_SECONDS = 5.0  # for a client to find a restarted leader, however short the lease


class ClientJobs:
    def __init__(self, state: State) -> None:
        self._state = state
        self._connections: Counter[bytes] = Counter()  # a new one may come before the old has gone
        self._jobs: dict[bytes, list[int]] = {}  # by client; some may have ended
        self._due_back: dict[bytes, Timer] = {}
        self._binds_until_sweep = 0
        state.hooks.stopping.append(self._cancel_all)
        state.hooks.job_changed.append(self._cancel_if_stopping)

    def on_connected(self, client: bytes) -> None:
        self._connections[client] += 1

    def on_disconnected(self, client: bytes, grace_seconds: float) -> None:
        self._connections[client] -= 1
        if not self._connections[client]:
            del self._connections[client]
        # With a grace, a job that is still being stored may yet be bound to it.
        if grace_seconds or client in self._jobs:
            self._await_client(client, grace_seconds)

    def bind(self, client: bytes, jobs: list[int]) -> None:
        """The client may have gone while its jobs were being stored."""
        self._jobs.setdefault(client, []).extend(jobs)
        self._binds_until_sweep -= len(jobs)
        if client not in self._due_back:
            self._await_client(client, 0.0)

    def inherit(self, clients: Mapping[int, bytes], exempt: Container[int]) -> None:
        """Take over from an earlier leader, which knew this client for each job."""
        state = self._state
        for job in state.jobs.values():
            if not job.template.spec.bound or job.id in exempt:
                continue
            was_cut_off = not all(tries.concluded for tries in job.progress.tries.values())
            if job.id not in clients:
                cancel(state, job, None, "its client was cut off when the leader ended")
            elif was_cut_off and not job.attempts:
                cancel(state, job, None, CUT_OFF)
        for job_id, client in clients.items():
            self._jobs.setdefault(client, []).append(job_id)
        for client in self._jobs:
            self._await_client(client, max(state.settings.lease_seconds, MIN_RETURN_SECONDS))

    def sweep(self) -> bool:
        """Forget the jobs that have ended, if the list has doubled since the last time."""
        if self._binds_until_sweep >= 0:
            return False
        for jobs in self._jobs.values():
            jobs[:] = filter(self._state.jobs.__contains__, jobs)
        self._binds_until_sweep = sum(map(len, self._jobs.values()))
        return True

    def _await_client(self, client: bytes, seconds: float) -> None:
        """Cancel its jobs unless it is connected after this long, whatever it was given before."""
        timers = self._state.timers
        timers.cancel(self._due_back.get(client))
        self._due_back[client] = timers.at(self._state.now + seconds, partial(self._expire, client))

    def _expire(self, client: bytes) -> None:
        del self._due_back[client]
        if client not in self._connections:
            for job in filter(None, map(self._state.jobs.get, self._jobs.pop(client, ()))):
                cancel(self._state, job, None, "its client has gone")

    def _cancel_all(self, reason: str) -> None:
        for job in self._state.jobs.values():
            if job.template.spec.bound:
                cancel(self._state, job, None, reason)

    def _cancel_if_stopping(self, job: Job) -> None:
        """The instance may have been stopped while the job was being stored."""
        if self._state.is_stopping and job.template.spec.bound:
            cancel(self._state, job, None, "the instance was stopped")
