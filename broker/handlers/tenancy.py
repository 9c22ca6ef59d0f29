"""Requests about what running jobs hold: from users, from children, and from malleable jobs."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from nestor.broker.core import grants
from nestor.broker.core.model import Attempt, GrowRequest
from nestor.broker.core.state import State
from nestor.broker.handlers.call import Call, check
from nestor.broker.handlers.specs import check_shape
from nestor.broker.leader import Leader
from nestor.broker.parent_link import ParentLink
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import Holdings
from nestor.protocol.ids import parse_id
from nestor.protocol.shape import Shape
from nestor.resources.allocation import Allocation


async def await_child(call: Call, job: int, timeout: float | None = None) -> None:
    if child := call.leader.state.jobs.get(job):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await call.leader.until(lambda: child.ended or child.progress.running)


# What a job asks of the instance that runs it


async def attempt_of(call: Call, job: str) -> int:
    return _running(call.leader.state, job).id


async def holdings(call: Call, attempt: int, after: int = 0) -> Holdings:
    """What an attempt holds, once that is synced and newer than version `after`."""
    state = call.leader.state
    running = _find(state, attempt)
    tenancy = grants.tenancy_of(state, running)
    await call.leader.until(
        lambda: running.run is None or after < tenancy.version == tenancy.synced_version
    )
    return grants.holdings(state, _find(state, attempt))


async def acknowledge(call: Call, attempt: int, version: int) -> None:
    grants.acknowledge(call.leader.state, _find(call.leader.state, attempt), version)
    await call.leader.commit()


async def grant_more(
    call: Call, attempt: int, token: bytes, shape: Any, seconds: float, timeout: float | None
) -> tuple[str | None, Holdings]:
    """The reason if the request is denied, and what the attempt then holds."""
    leader = call.leader
    running = _find(leader.state, attempt)
    request = grants.ask_to_grow(leader.state, running, token, _change(shape, seconds), seconds)
    try:
        async with asyncio.timeout(timeout):
            await _await_consent(leader, request)
    except TimeoutError:
        pass
    finally:
        if not (request.granted or request.denial):
            why = leader.state.dispatcher.explain(request, leader.now()).reason
            grants.withdraw(leader.state, running, f"it was not granted in time: {why}")
            leader.wake()
    return request.denial, await holdings(call, attempt)


async def _await_consent(leader: Leader, request: GrowRequest) -> None:
    state, parent = leader.state, leader.lifecycle.parent

    def is_decided() -> object:
        return request.granted or request.denial

    leader.wake()
    await asyncio.sleep(0)  # the scheduler's turn
    if is_decided():
        return
    lack = grants.lack(state, request)
    denial = None
    if parent and (lack or state.dispatcher.blocked() is request):
        denial = await parent.grow(request.demand.shape, request.seconds, unless=is_decided)
        lack = (not is_decided() and grants.lack(state, request)) or None
    if lack:
        leader.now()
        grants.withdraw(state, request.attempt, denial or f"the parent can never give that: {lack}")
        leader.wake()
    await leader.until(is_decided)


async def withdraw(call: Call, attempt: int) -> None:
    grants.withdraw(call.leader.state, _find(call.leader.state, attempt), "it is no longer needed")
    call.leader.wake()


async def take_back(
    call: Call, attempt: int, token: bytes, allocation: Any, seconds: float
) -> Holdings:
    state = call.leader.state
    running = _find(state, attempt)
    grants.take_back(state, running, token, Allocation.unpack(allocation), seconds)
    tenancy = grants.tenancy_of(state, running)
    call.leader.wake()
    await call.leader.until(lambda: running.doomed or running.run is None or not tenancy.dismissed)
    return await holdings(call, attempt)


async def out_of_time(call: Call, attempt: int) -> None:
    state = call.leader.state
    grants.tenancy_of(state, _find(state, attempt)).out_of_time = True


# What users ask: of this instance's grant or, given `job`, of a job that runs in it


async def grow(
    call: Call, shape: Any, seconds: float = 0, timeout: float | None = None, job: str | None = None
) -> str | None:
    """None once the resources are usable, else why they were denied."""
    if job is None:
        return await _parent(call).grow(_change(shape, seconds), seconds, timeout, _token(call))
    attempt = _running(call.leader.state, job).id
    denial, _ = await grant_more(call, attempt, _token(call), shape, seconds, timeout)
    return denial


async def shrink(
    call: Call, shape: Any, seconds: float = 0, force: bool = False, job: str | None = None
) -> None:
    leader, change = call.leader, _change(shape, seconds)
    if job is None:
        await _parent(call).shrink(change, seconds, force=force)
        return
    running = _running(leader.state, job)
    if running.job.template.spec.child:
        raise RefusedError(f"a child chooses what it gives back; use `nestor --in {job} shrink`")
    if seconds:
        grants.take_back(leader.state, running, _token(call), Allocation(), seconds)
    if change != grants.NOTHING:
        grants.propose_shrink(leader.state, running, change)
    await leader.commit()
    tenancy = running.tenancy
    await leader.until(lambda: not (running.run and tenancy and tenancy.leaving))


def _token(call: Call) -> bytes:
    return call.request.client + b"%d" % call.request.id


def _change(fields: Any, seconds: float) -> Shape:
    shape: Shape = check(Shape, fields)
    check_shape(shape, least_tasks=0)
    if not 0 <= seconds < 2**62 or (shape == grants.NOTHING and not seconds):
        raise RefusedError("say what to change: nodes, tasks, GPUs, a pool, bandwidth or time")
    return shape


def _parent(call: Call) -> ParentLink:
    parent = call.leader.lifecycle.parent
    if parent is None:
        raise RefusedError("a root has no parent to ask; name a child with --in")
    return parent


def _running(state: State, text: str) -> Attempt:
    target = parse_id(text)
    if job := state.jobs.get(target.job):
        indexes = job.template.indexes
        position = indexes.position(target.index or 0) if indexes else 0
        if position in job.progress.attempts:
            return _find(state, job.progress.attempts[position].id)
    raise RefusedError(f"job {text} is not running")


def _find(state: State, attempt: int) -> Attempt:
    running = state.attempts.get(attempt)
    if running is None or running.run is None:
        raise RefusedError("the job is not running")
    return running


FUNCTIONS: list[Callable[..., Awaitable[Any]]] = [
    *(await_child, attempt_of, holdings, acknowledge, grant_more, withdraw, take_back),
    *(out_of_time, grow, shrink),
]
