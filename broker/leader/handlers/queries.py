"""Requests that only read. They see what is synced, plus why each pending job waits."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nestor.broker.core.jobs import reasons as waiting
from nestor.broker.core.jobs.subsets import queue_entries
from nestor.broker.core.model.state import State
from nestor.broker.leader.handlers.call import Call, check, check_arguments
from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import StorageError
from nestor.protocol.ids import JobId, parse_id
from nestor.protocol.states import ACTIVE, PENDING
from nestor.storage.jobs import queries, runs

QUERIES = {each.name: query for each, query in (queries.QUERIES | runs.QUERIES).items()}


async def wait(
    call: Call, jobs: list[str] | None, ignoring: int | None = None, timeout: float | None = None
) -> bool:
    leader = call.leader
    active = leader.state.jobs
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            if jobs is None:
                await leader.until(lambda: len(active) <= (ignoring in active))
            # The last first, as it is likely the last to end.
            for target in map(parse_id, reversed(jobs or ())):
                while not _has_ended(leader.state, target):
                    await leader.next_sync_of(target.job)
            return True
    return False


def _has_ended(state: State, target: JobId) -> bool:
    job = state.jobs.get(target.job)
    if job is None or not target.selection or not job.template.indexes:
        return job is None
    return not job.template.indexes.positions(target.selection) & job.progress.unfinished


async def _query(query: Callable[..., Any], call: Call) -> Any:
    return await _read(call.leader, query, call.request.arguments)


async def _read(leader: Leader, query: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    bound = partial(query, **check_arguments(query, arguments))
    if not leader.state.paused and (leader.state.changes or not leader.journal.idle):
        with contextlib.suppress(StorageError):
            await leader.journal.flush()
    return await leader.journal.read(bound)


async def _explained(query: Callable[..., Any], call: Call) -> Any:
    page = await _query(query, call)
    call.leader.now()
    for record in page["jobs"]:
        if record["state"] in ACTIVE:
            _explain(call.leader.state, record)
    return page


def _explain(state: State, record: dict[str, Any]) -> None:
    job, index = state.jobs.get(int(record["id"].partition("_")[0])), record.get("index")
    if job is None:
        return
    indexes = job.template.indexes
    if indexes and index is None:
        record["reasons"] = reasons = waiting.count_reasons(state, job)
        record["reason"] = next(iter(reasons), None)
        if queue_entries(job):
            record["expected_start"] = waiting.explain(state, job).expected_start
    elif record["state"] == PENDING:
        position = indexes.position(index or 0) if indexes else 0
        why = waiting.explain_element(state, job, position or 0)
        record["reason"], record["expected_start"] = why


async def _events(call: Call) -> Any:
    leader, arguments = call.leader, dict(call.request.arguments)
    seconds = check(float, arguments.pop("wait", 0))
    seen = leader.journal.commits
    page = await _read(leader, QUERIES["events"], arguments)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while seconds and not page["events"]:
                await leader.until(lambda: leader.journal.commits != seen)  # noqa: B023
                seen = leader.journal.commits
                arguments["after"] = page["cursor"]
                page = await leader.journal.read(
                    partial(QUERIES["events"], **check_arguments(QUERIES["events"], arguments))
                )
    return page


HANDLERS: dict[str, Callable[[Call], Awaitable[Any]]] = {
    **{name: partial(_query, query) for name, query in QUERIES.items()},
    **{name: partial(_explained, QUERIES[name]) for name in ("status", "elements")},
    "events": _events,
}
