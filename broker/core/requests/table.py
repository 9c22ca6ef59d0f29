"""The operations that the core serves. The leader answers the others from its database."""

from collections.abc import Generator
from typing import Any

from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.requests import children, control, instance, resize, streams, submit
from nestor.broker.core.requests.context import Context
from nestor.protocol import operations
from nestor.protocol.requests import Request

SERVED = dict(
    each
    for module in (submit, control, streams, instance, resize, children)
    for each in module.SERVED
)
_WHILE_STARTING = (operations.info, operations.stop, operations.command_ended)


def serve(context: Context, request: Request[Any]) -> Steps[Any]:
    state = context.state
    if not state.is_open and request.operation not in _WHILE_STARTING:
        yield from waits.until(state, lambda: state.is_open)
    result = SERVED[request.operation](context, **request.arguments)
    return (yield from result) if isinstance(result, Generator) else result
