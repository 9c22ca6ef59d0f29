"""Requests about what running jobs hold: from users, from children, and from malleable jobs."""

import asyncio
import contextlib
import math
import sqlite3
from collections.abc import Awaitable, Callable
from typing import Any

from nestor.broker.core.child import own_grant
from nestor.broker.core.model.job import Attempt
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import grants
from nestor.broker.core.parent import grow as growing
from nestor.broker.core.parent.grant import Shrink
from nestor.broker.leader.handlers.call import Call, check
from nestor.broker.leader.handlers.committing import commit_patiently
from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import NOTHING, GiveBack, Grow, Holdings
from nestor.protocol.ids import parse_id
from nestor.protocol.shape import Shape
from nestor.protocol.spec_rules import check_shape
from nestor.protocol.states import INTERRUPTED, RUNNING

Answer = tuple[str | None, Holdings]  # the reason for a no, and what the attempt then holds


async def await_child(call: Call, job: int, timeout: float | None = None) -> None:
    if child := call.leader.state.jobs.get(job):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await call.leader.until(lambda: child.ended or child.progress.running)


# What a job asks of the instance that runs it


async def clock(call: Call) -> float:
    return call.leader.state.now


async def attempt_of(call: Call, job: str) -> int:
    return _running(call.leader.state, job).id


async def holdings(
    call: Call, attempt: int, after: int = 0, timeout: float | None = None
) -> Holdings | None:
    """What an attempt holds, once that is newer than version `after`; None if time runs out."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            return await settled_holdings(call.leader, attempt, after)
    return None


async def acknowledge(call: Call, attempt: int, version: int) -> None:
    grants.acknowledge(call.leader.state, _find(call.leader.state, attempt), version)
    await settled_holdings(call.leader, attempt)


async def move_in(call: Call, attempt: int) -> Holdings:
    grants.move_in(call.leader.state, _find(call.leader.state, attempt))
    return await settled_holdings(call.leader, attempt)


async def count_results(call: Call, attempt: int) -> int:
    """How many earlier attempts of its job were not merely cut off."""
    job = _find(call.leader.state, attempt).job.id

    def count(database: sqlite3.Connection) -> int:
        query = "SELECT count(*) FROM attempts WHERE job = ? AND state NOT IN (?, ?)"
        return int(database.execute(query, (job, RUNNING, INTERRUPTED)).fetchone()[0])

    return await call.leader.journal.read(count)


async def grant_more(
    call: Call,
    attempt: int,
    token: bytes,
    shape: Any,
    seconds: float,
    timeout: float | None,
    automatic: bool,
    version: int | None,
) -> Answer:
    plea = Grow(token, _change(shape, seconds), seconds, timeout, automatic, version)
    denial = await _decide(call.leader, _find(call.leader.state, attempt), plea)
    return denial, await settled_holdings(call.leader, attempt)


async def withdraw(call: Call, attempt: int, token: bytes) -> Answer:
    state = call.leader.state
    growing.withdraw(state, _find(state, attempt), token, "it is no longer needed")
    return None, await settled_holdings(call.leader, attempt)


async def take_back(
    call: Call, attempt: int, token: bytes, allocation: Any, seconds: float, leaders: int
) -> Answer:
    leader = call.leader
    running = _find(leader.state, attempt)
    refusal = grants.take_back(leader.state, running, GiveBack(token, allocation, seconds, leaders))
    leader.wake()
    await leader.until(lambda: grants.has_taken_back(running))
    return refusal, await settled_holdings(leader, attempt)


async def out_of_time(call: Call, attempt: int) -> None:
    state = call.leader.state
    grants.tenancy_of(state, _find(state, attempt)).out_of_time = True


# What users ask: of this instance's grant or, given `job`, of a job that runs in it


async def grow(
    call: Call, shape: Any, seconds: float = 0, timeout: float | None = None, job: str | None = None
) -> str | None:
    """None once the resources are usable, else why they were denied."""
    leader, state = call.leader, call.leader.state
    if timeout is not None and not timeout >= 0:
        raise RefusedError("a timeout cannot be negative; leave it out to wait for good")
    timeout = None if timeout == math.inf else timeout
    plea = Grow(_token(call), _change(shape, seconds), seconds, timeout)
    if job is not None:
        running = _resizable(state, job)
        denial = await _decide(leader, running, plea)
        await leader.until(lambda: grants.is_settled(running))
        return denial
    _require_parent(state)
    wish = own_grant.ask(state, plea)
    await _see_through(leader, lambda: wish.done, lambda: own_grant.withdraw(state, wish))
    return wish.denial


async def shrink(
    call: Call, shape: Any, seconds: float = 0, force: bool = False, job: str | None = None
) -> None:
    leader, state, change = call.leader, call.leader.state, _change(shape, seconds)
    if job is not None:
        await _shrink_job(call, _resizable(state, job), change, seconds, force)
        return
    _require_parent(state)
    giving = own_grant.give_back(state, Shrink(_token(call), change, seconds, force))
    await _see_through(leader, lambda: giving.done, lambda: own_grant.call_off(state, giving))
    if giving.refusal:
        raise RefusedError(giving.refusal)


async def _shrink_job(
    call: Call, attempt: Attempt, shape: Shape, seconds: float, force: bool
) -> None:
    leader, job = call.leader, attempt.job
    if job.template.spec.child:
        raise RefusedError(f"a child chooses what it gives back; use `nestor --in {job.id} shrink`")
    if force:
        raise RefusedError(f"job {job.id} is not a child and has to agree; leave out --force")
    grants.propose_shrink(leader.state, attempt, _token(call), shape, seconds)
    tenancy = grants.tenancy_of(leader.state, attempt)
    await commit_patiently(leader)
    await leader.until(
        lambda: attempt.run is None or (not tenancy.leaving and grants.has_taken_back(attempt))
    )


async def _decide(leader: Leader, attempt: Attempt, plea: Grow) -> str | None:
    request = growing.ask(leader.state, attempt, plea)
    await _see_through(
        leader,
        lambda: request.decided,
        lambda: grants.deny(leader.state, request, "it was given up"),
    )
    return request.denial


async def _see_through(
    leader: Leader, is_done: Callable[[], bool], give_up: Callable[[], None]
) -> None:
    """Wait for a change, which lapses if its client goes. Its events are synced on return."""
    leader.wake()
    try:
        await leader.until(is_done)
    except asyncio.CancelledError:
        leader.now()
        give_up()
        leader.wake()
        raise
    await commit_patiently(leader)  # the change stands, and a child would wait for it for ever


async def settled_holdings(leader: Leader, attempt: int, after: int = 0) -> Holdings:
    running = _find(leader.state, attempt)
    grants.tenancy_of(leader.state, running)
    leader.wake()
    await leader.until(lambda: grants.is_settled(running, after))
    return grants.holdings(leader.state, _find(leader.state, attempt))


def _token(call: Call) -> bytes:
    return call.request.client + b"%d" % call.request.id


def _change(fields: Any, seconds: float) -> Shape:
    shape: Shape = check(Shape, fields)
    check_shape(shape, least_tasks=0)
    amounts = (shape.gpus_per_task, shape.gpus_per_node, shape.memory_per_task)
    asks = (*amounts, shape.memory_per_node, *(amount for _, amount in (*shape.io, *shape.pools)))
    shape = shape if shape.tasks or any(asks) else NOTHING
    if not 0 <= seconds < 2**62 or (shape == NOTHING and not seconds):
        raise RefusedError("say what to change: nodes, tasks, GPUs, a pool, bandwidth or time")
    return shape


def _require_parent(state: State) -> None:
    if state.tenant is None:
        raise RefusedError("a root has no parent to ask; name a job, or add nodes with `join`")


def _resizable(state: State, text: str) -> Attempt:
    attempt = _running(state, text)
    if attempt.job.template.indexes:
        raise RefusedError("the elements of an array keep their size; submit a job of its own")
    return attempt


def _running(state: State, text: str) -> Attempt:
    target = parse_id(text)
    if job := state.jobs.get(target.job):
        indexes = job.template.indexes
        position = indexes.position(target.index or 0) if indexes else 0
        attempt = job.progress.attempts.get(position) if position is not None else None
        if attempt and attempt.run:
            return attempt
    raise RefusedError(f"job {text} is not running; `nestor status` lists those that are")


def _find(state: State, attempt: int) -> Attempt:
    running = state.attempts.get(attempt)
    if running is None or running.run is None:
        raise RefusedError("the job is not running")
    return running


FUNCTIONS: list[Callable[..., Awaitable[Any]]] = [
    *(await_child, attempt_of, holdings, acknowledge, move_in, grant_more, withdraw, take_back),
    *(clock, count_results, out_of_time, grow, shrink),
]
