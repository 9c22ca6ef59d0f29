"""Waiting for jobs to end, and following the event log."""

import math
import time
from collections.abc import AsyncIterator, Sequence

from nestor.api._requests.listing import look_up
from nestor.api._transport.session import Session
from nestor.api.records import Event, JobStatus
from nestor.protocol import operations
from nestor.protocol.arrays import Ranges
from nestor.protocol.ids import format_id, parse_id
from nestor.protocol.states import PURGED, WORST_FIRST

_LONG_POLL_SECONDS = 10.0
_TURN_SECONDS = 0.05  # for each of several instances that are watched together
_ENDINGS = {*WORST_FIRST, "elements-ended"}


class _Deadline:
    def __init__(self, timeout_seconds: float | None) -> None:
        self._timeout_seconds = math.inf if timeout_seconds is None else timeout_seconds
        self._at = time.monotonic() + self._timeout_seconds

    def left(self, at_most: float = math.inf) -> float | None:
        seconds = min(max(self._at - time.monotonic(), 0), at_most)
        return seconds if seconds < math.inf else None

    def error(self) -> TimeoutError:
        return TimeoutError(f"not every job has ended after {self._timeout_seconds:g}s")


async def wait(session: Session, jobs: Sequence[str], timeout: float | None) -> list[JobStatus]:
    deadline = _Deadline(timeout)
    groups = await session.group(jobs)
    # To the leader an unknown job has ended, so a mistake would show only after all the others.
    if len(jobs) > 1:
        await look_up(
            session, [p + max(ids, key=lambda i: parse_id(i).job) for _, p, ids in groups]
        )
    while True:
        for instance, _, ids in groups:
            if not await instance.ask(operations.wait(jobs=ids, timeout=deadline.left())):
                raise deadline.error()
        found = await look_up(session, jobs)
        if all(status.ended for status in found):  # unless one was retried in between
            return found


async def as_completed(
    session: Session, jobs: Sequence[str], timeout: float | None
) -> AsyncIterator[JobStatus]:
    deadline = _Deadline(timeout)
    watches = [_Watch(*group) for group in await session.group(dict.fromkeys(jobs))]
    for watch in watches:
        for status in await watch.begin():
            yield status
    while watches := [watch for watch in watches if watch.active]:
        patience = _LONG_POLL_SECONDS if len(watches) == 1 else _TURN_SECONDS / len(watches)
        is_last_look = deadline.left() == 0
        for watch in watches:
            for status in await watch.advance(deadline.left(patience)):
                yield status
        if is_last_look and any(watch.active and watch.caught_up for watch in watches):
            raise deadline.error()


class _Watch:
    """Some jobs of one instance. The event log says which are worth looking at again."""

    def __init__(self, session: Session, prefix: str, jobs: list[str]) -> None:
        self.active: dict[int, dict[str, None]] = {}  # ids, by the job that they are or belong to
        self.caught_up = False
        self._session = session
        self._prefix = prefix
        self._jobs = jobs
        self._cursor = 0

    async def begin(self) -> list[JobStatus]:
        self._cursor = await self._session.ask(operations.last_event())
        return await self._check(self._jobs)

    async def advance(self, seconds: float | None) -> list[JobStatus]:
        page = await self._session.ask(operations.events(after=self._cursor, wait=seconds or 0))
        self._cursor, self.caught_up = page["cursor"], not page["events"]
        if self.caught_up and not self._session.live:
            ids = [job for group in self.active.values() for job in group]
            await self._session.ask(operations.wait(jobs=ids, timeout=0))  # says that work is left
        due: dict[str, None] = {}
        for _, job, index, kind, _ in page["events"]:
            if kind == PURGED:  # the events that we were to read may be gone
                return await self._check([job for group in self.active.values() for job in group])
            if kind in _ENDINGS and job in self.active:
                if index is None:
                    due |= self.active[job]
                elif format_id(job, index) in self.active[job]:
                    due[format_id(job, index)] = None
        return await self._check(list(due))

    async def _check(self, jobs: list[str]) -> list[JobStatus]:
        ended = []
        for status in await look_up(self._session, jobs):
            number = parse_id(status.id).job
            group = self.active.setdefault(number, {})
            group[status.id] = None
            if status.ended:
                del group[status.id]
                status.id = self._prefix + status.id
                ended.append(status)
            if not group:
                del self.active[number]
        return sorted(ended, key=lambda status: status.ended_at or 0)


async def events(session: Session, job: str | None, follow: bool) -> AsyncIterator[Event]:
    prefix, number, selection = "", None, Ranges()
    if job is not None:
        session, prefix, job = await session.locate(job)
        target = parse_id(job)
        number, selection = target.job, target.selection
    cursor, seconds = 0, 0.0
    bounds = (selection[0][0], max(r[1] for r in selection)) if selection else None
    while True:
        page = await session.ask(
            operations.events(after=cursor, job=number, wait=seconds, indexes=bounds)
        )
        has_moved, cursor = page["cursor"] != cursor, page["cursor"]
        for at, owner, index, kind, detail in page["events"]:
            if index is None or not selection or selects(selection, index):
                name = None if owner is None else prefix + format_id(owner, index)
                yield Event(at, name, kind, detail)
        if not has_moved and not (follow and session.live):
            return
        if follow and job is not None and session.live:
            follow = not await session.ask(operations.wait(jobs=[job], timeout=0))
        seconds = _LONG_POLL_SECONDS if follow and not (bounds and has_moved) else 0.0


def selects(selection: Ranges, index: int) -> bool:
    return any(index in range(first, last + 1, step or 1) for first, last, step in selection)
