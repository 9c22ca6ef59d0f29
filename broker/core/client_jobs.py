"""Jobs that end with the client that submitted them, unless it comes back in time."""

from collections.abc import Callable, Mapping
from functools import partial

from nestor.broker.core.jobs.ending import cancel
from nestor.broker.core.model.state import State

MIN_RETURN_SECONDS = 5.0  # for a client to find a restarted leader, however short the lease


class BoundJobs:
    def __init__(self, state: State, is_connected: Callable[[bytes], bool]) -> None:
        self._state = state
        self._is_connected = is_connected
        self._jobs: dict[bytes, list[int]] = {}  # by client; some may have ended
        self._due_back: dict[bytes, float] = {}
        self._binds_until_sweep = 0

    def bind(self, client: bytes, jobs: list[int]) -> None:
        """The client may have gone while its jobs were being stored."""
        self._jobs.setdefault(client, []).extend(jobs)
        self._binds_until_sweep -= len(jobs)
        if client not in self._due_back:
            self.await_client(client, 0.0)

    def inherit(self, clients: Mapping[int, bytes]) -> None:
        """Take over from an earlier leader, which knew this client for each job."""
        for job, client in clients.items():
            self._jobs.setdefault(client, []).append(job)
        for client in self._jobs:
            self.await_client(client, max(self._state.settings.lease_seconds, MIN_RETURN_SECONDS))

    def has_jobs(self, client: bytes) -> bool:
        return client in self._jobs

    def await_client(self, client: bytes, seconds: float) -> None:
        """Cancel its jobs unless it is connected after this long, whatever it was given before."""
        deadline = self._due_back[client] = self._state.now + seconds
        self._state.at(deadline, partial(self._expire, client, deadline))

    def sweep(self) -> bool:
        """Forget the jobs that have ended, if the list has doubled since the last time."""
        if self._binds_until_sweep >= 0:
            return False
        for jobs in self._jobs.values():
            jobs[:] = filter(self._state.jobs.__contains__, jobs)
        self._binds_until_sweep = sum(map(len, self._jobs.values()))
        return True

    def _expire(self, client: bytes, deadline: float) -> None:
        if self._due_back.get(client) != deadline:
            return
        del self._due_back[client]
        if not self._is_connected(client):
            for job in filter(None, map(self._state.jobs.get, self._jobs.pop(client, ()))):
                cancel(self._state, job, None, "its client has gone")
