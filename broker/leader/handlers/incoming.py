"""What a handler is given, and how it is tied to its operation."""

from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, NamedTuple

from nestor.broker.leader.leader import Leader
from nestor.protocol.requests import Envelope, Operation, P, R


class Incoming(NamedTuple):
    leader: Leader
    envelope: Envelope


Handler = Callable[..., Awaitable[Any]]


def handled(
    operation: Operation[P, R], handler: Callable[Concatenate[Incoming, P], Awaitable[R]]
) -> tuple[Operation[..., Any], Handler]:
    return operation, handler
