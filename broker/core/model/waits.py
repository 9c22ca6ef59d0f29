"""What a procedure can wait for."""

from collections.abc import Callable
from typing import Any, TypeVar

from nestor.broker.core.effects import AskParent, Effect, Read, Transact
from nestor.broker.core.model.procedures import Steps, Wait
from nestor.broker.core.model.state import State
from nestor.protocol.orders import Order
from nestor.protocol.requests import Request
from nestor.storage.jobs.work import Work

T = TypeVar("T")


def until(
    state: State, condition: Callable[[], object], seconds: float | None = None
) -> Steps[bool]:
    """Wait for a condition to hold. The result is False if the time runs out first."""
    if not condition():
        yield Wait(condition, deadline=None if seconds is None else state.now + seconds)
    return bool(condition())


def next_commit_of(job: int, deadline: float | None) -> Steps[None]:
    """Unlike a condition this costs a turn nothing, however many clients wait for their jobs."""
    yield Wait(key=job, deadline=deadline)  # the ids of questions are all far higher


def commit(state: State) -> Steps[None]:
    """Wait until the changes so far are synced. Raises StorageError if a commit fails first."""
    changes, earlier_failure = state.changes, state.storage_failure
    changes.is_urgent = True
    yield Wait(lambda: changes.are_synced or state.storage_failure not in (None, earlier_failure))
    if state.storage_failure and not changes.are_synced:
        raise state.storage_failure


def commit_patiently(state: State) -> Steps[None]:
    """Wait until the changes so far are synced, however long the disk stays full."""
    changes = state.changes
    changes.is_urgent = True
    yield Wait(lambda: changes.are_synced)


def read(state: State, work: Work[T]) -> Steps[T]:
    result: T = yield from answer_to(state, lambda question: Read(question, work))
    return result


def transact(state: State, work: Work[T]) -> Steps[T]:
    """The procedure gets the result even if its client has gone, since the core must follow it."""
    question = state.new_id()
    state.effects.append(Transact(question, work))
    state.transactions += 1
    try:
        result: T = yield Wait(key=question, may_be_abandoned=False)
    finally:
        state.transactions -= 1
    return result


def ask_parent(state: State, request: Request[T], seconds: float | None = None) -> Steps[T]:
    """The result is None if the time runs out first."""
    result: T = yield from answer_to(state, lambda question: AskParent(question, request), seconds)
    return result


def answer_to(
    state: State, effect: Callable[[int], Effect], seconds: float | None = None
) -> Steps[Any]:
    question = state.new_id()
    state.effects.append(effect(question))
    return (yield Wait(key=question, deadline=None if seconds is None else state.now + seconds))


def ask_node(state: State, name: str, order: Callable[[int], Order]) -> Steps[Any]:
    """A node's answer to an order; None if the node or its session is lost first."""
    node = state.nodes.get(name)
    if node is None or not node.is_present:
        return None
    question = state.new_id()
    state.send(name, order(question))
    node.questions.add(question)
    try:
        return (yield Wait(key=question))
    finally:
        node.questions.discard(question)
