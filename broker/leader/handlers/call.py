"""One request in progress, and how its arguments are checked against its handler's signature."""

import inspect
import sqlite3
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_type_hints

from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import RefusedError, StoppedError
from nestor.protocol.requests import Envelope
from nestor.storage import receipts

T = TypeVar("T")


class Call(NamedTuple):
    leader: Leader
    request: Envelope

    async def write_once(
        self, action: Callable[[sqlite3.Connection], tuple[Any, T]], then: Callable[[T], None]
    ) -> Any:
        """A durable write that a repeat of this request does not repeat.

        `action` returns the reply, and what `then` needs once the write is synced.
        """
        if self.leader.state.stopping:
            raise StoppedError("the instance is stopping; resume it first")
        now = self.leader.now()

        def act(database: sqlite3.Connection) -> tuple[Any, tuple[T, ...]]:
            if earlier := receipts.recall(database, self.request):
                return earlier[0], ()
            reply, outcome = action(database)
            receipts.remember(database, self.request, reply, now)
            return reply, (outcome,)

        def finish(result: tuple[Any, tuple[T, ...]]) -> Any:
            reply, outcomes = result
            self.leader.now()
            for outcome in outcomes:
                then(outcome)
            return reply

        return await self.leader.journal.write(act, finish)


def validated(
    function: Callable[..., Awaitable[Any]], *, waits: bool = True
) -> Callable[[Call], Awaitable[Any]]:
    """A handler that checks a request's arguments, and `waits` until the instance has opened."""

    async def handle(call: Call) -> Any:
        arguments = check_arguments(function, call.request.arguments)
        state = call.leader.state
        if waits and not state.open:
            await call.leader.until(lambda: state.open)
        call.leader.now()
        return await function(call, **arguments)

    return handle


def check_arguments(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Check against all of a function's parameters but the first."""
    checked: dict[str, Any] = check(_arguments_type(function), arguments)
    return checked


@cache
def _arguments_type(function: Callable[..., Any]) -> Any:
    from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (as pydantic requires)

    hints = get_type_hints(function, include_extras=True)
    _, *parameters = inspect.signature(function).parameters.values()
    fields = {
        each.name: hints[each.name] if each.default is each.empty else NotRequired[hints[each.name]]
        for each in parameters
    }
    return TypedDict(function.__name__, fields)  # type: ignore[operator]


def check(kind: Any, value: Any) -> Any:
    from pydantic import ValidationError  # an instance that gets no request does without it

    try:
        checked = _adapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"]))
        raise RefusedError(f"the request's {where:.60} is wrong: {first['msg'].lower()}") from None
    for each in checked.values() if type(checked) is dict else [checked]:
        if each != each:  # pydantic can refuse NaN only together with infinity
            raise RefusedError("a time in the request is not a number")
    return checked


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    if isinstance(kind, type) and issubclass(kind, dict):
        kind.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
    return TypeAdapter(kind)
