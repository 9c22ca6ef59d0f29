"""Checking what a client has sent against the types that its operation declares.

pydantic is imported on first use, so an instance that gets no request does without it.
"""

import inspect
from functools import cache
from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.protocol.operations import BY_NAME
from nestor.protocol.requests import Envelope, Operation, Request


def read_request(envelope: Envelope) -> Request[Any]:
    if (operation := BY_NAME.get(envelope.operation)) is None:
        raise RefusedError(
            f"there is no operation {envelope.operation!r:.40}; is the client a newer Nestor?"
        )
    return Request(operation, check(_arguments_type(operation), envelope.arguments))


@cache
def _arguments_type(operation: Operation[..., Any]) -> Any:
    from typing_extensions import NotRequired, TypedDict  # noqa: UP035  (as pydantic requires)

    parameters = inspect.signature(operation.signature).parameters.values()
    fields = {
        each.name: each.annotation if each.default is each.empty else NotRequired[each.annotation]
        for each in parameters
    }
    return TypedDict(operation.name, fields)  # type: ignore[operator]


def check(kind: Any, value: Any) -> Any:
    from pydantic import ValidationError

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
