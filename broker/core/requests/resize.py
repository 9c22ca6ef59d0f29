"""What users ask in order to change a size: this instance's, or that of a job that runs in it."""

import math
from collections.abc import Callable

from nestor.broker.core.child.child import Child
from nestor.broker.core.child.shrinks import Shrink
from nestor.broker.core.model import waits
from nestor.broker.core.model.attempt import Attempt
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.broker.core.parent import shrink as shrinking
from nestor.broker.core.parent.grant import Grant
from nestor.broker.core.requests.context import Context, at_once, in_steps
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import NOTHING, Grow
from nestor.protocol.ids import parse_id
from nestor.protocol.shape import Shape
from nestor.protocol.spec_rules import check_shape


def grow(
    context: Context,
    *,
    shape: Shape,
    seconds: float = 0,
    timeout: float | None = None,
    job: str | None = None,
) -> Steps[str | None]:
    wanted = checked_grow(Grow(context.token, shape, seconds, timeout))
    if job is not None:
        grant = context.instance.grants.of(_resizable(context.state, job))
        denial = yield from await_consent(context, grant, wanted)
        yield from waits.until(context.state, grant.is_settled)
        return denial
    own = _as_child(context).grant
    pending = own.grow(wanted)
    yield from _await_change(context.state, lambda: pending.is_done, lambda: own.withdraw(pending))
    return pending.denial


def shrink(
    context: Context,
    *,
    shape: Shape,
    seconds: float = 0,
    force: bool = False,
    job: str | None = None,
) -> Steps[None]:
    state, shape = context.state, _checked_change(shape, seconds)
    if job is not None:
        yield from _shrink_job(context, _resizable(state, job), shape, seconds, force)
        return
    giving = _as_child(context).shrinks.add(Shrink(context.token, shape, seconds, force))
    yield from _await_change(state, lambda: giving.is_done, giving.call_off)
    if giving.refusal:
        raise RefusedError(giving.refusal)


def attempt_of(context: Context, *, job: str) -> int:
    return _running(context.state, job).id


def await_consent(context: Context, grant: Grant, wanted: Grow) -> Steps[str | None]:
    """Have this instance's scheduler decide. The result is the reason for a no."""
    requests = context.instance.grow_requests
    request = requests.add(grant, wanted)
    yield from _await_change(
        context.state, lambda: request.is_decided, lambda: requests.deny(request, "it was given up")
    )
    return request.denial


def checked_grow(wanted: Grow) -> Grow:
    if wanted.timeout is not None and not wanted.timeout >= 0:
        raise RefusedError("a timeout cannot be negative; leave it out to wait for good")
    timeout = None if wanted.timeout == math.inf else wanted.timeout
    return wanted._replace(shape=_checked_change(wanted.shape, wanted.seconds), timeout=timeout)


def _shrink_job(
    context: Context, attempt: Attempt, shape: Shape, seconds: float, force: bool
) -> Steps[None]:
    state, grants, job = context.state, context.instance.grants, attempt.job
    if attempt.is_instance:
        raise RefusedError(f"a child chooses what it gives back; use `nestor --in {job.id} shrink`")
    if force:
        raise RefusedError(f"job {job.id} is not a child and has to agree; leave out --force")
    grant = grants.of(attempt)
    shrinking.propose(state, grants, grant, context.token, shape, seconds)
    yield from waits.commit_patiently(state)
    yield from waits.until(state, lambda: not (grant.is_held and grant.leaving))
    yield from waits.until(state, lambda: grant.has_freed_all)


def _await_change(
    state: State, is_done: Callable[[], bool], give_up: Callable[[], None]
) -> Steps[None]:
    """Wait for a change, which lapses if its client goes. Its events are synced on return."""
    try:
        yield from waits.until(state, is_done)
    except GeneratorExit:
        give_up()
        raise
    yield from waits.commit_patiently(state)  # the change stands, so this must not fail


def _checked_change(shape: Shape, seconds: float) -> Shape:
    check_shape(shape, least_tasks=0)
    amounts = (shape.gpus_per_task, shape.gpus_per_node, shape.memory_per_task)
    asks = (*amounts, shape.memory_per_node, *(amount for _, amount in (*shape.io, *shape.pools)))
    shape = shape if shape.tasks or any(asks) else NOTHING
    if not 0 <= seconds < 2**62 or (shape == NOTHING and not seconds):
        raise RefusedError("say what to change: nodes, tasks, GPUs, a pool, bandwidth or time")
    return shape


def _as_child(context: Context) -> Child:
    if context.instance.child is None:
        raise RefusedError("a root has no parent to ask; name a job, or add nodes with `join`")
    return context.instance.child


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
        attempt = state.attempt_at(job, position) if position is not None else None
        if attempt and attempt.run:
            return attempt
    raise RefusedError(f"job {text} is not running; `nestor status` lists those that are")


SERVED = [
    in_steps(operations.grow, grow),
    in_steps(operations.shrink, shrink),
    at_once(operations.attempt_of, attempt_of),
]
