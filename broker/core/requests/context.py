"""What the function that serves a request is given, and how it is tied to its operation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, NamedTuple

from nestor.broker.core.instance.instance import Instance
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.model.state import State
from nestor.protocol.errors import RefusedError, StoppedError
from nestor.protocol.requests import Envelope, Operation, P, R


class Context(NamedTuple):
    state: State
    instance: Instance
    envelope: Envelope

    @property
    def token(self) -> bytes:
        """Names the request, and is the same when its client repeats it."""
        return self.envelope.client + b"%d" % self.envelope.id

    def check_not_stopping(self) -> None:
        if self.state.is_stopping:
            raise StoppedError("the instance is stopping; resume it first")


Served = tuple[Operation[..., Any], Callable[..., Any]]


def at_once(operation: Operation[P, R], function: Callable[Concatenate[Context, P], R]) -> Served:
    return operation, function


def in_steps(
    operation: Operation[P, R], procedure: Callable[Concatenate[Context, P], Steps[R]]
) -> Served:
    return operation, procedure


@contextmanager
def reading_request() -> Iterator[None]:
    """For code that only looks at what a client has sent.

    Anywhere else in the core, an error that is not a NestorError is a bug, and ends the leader.
    """
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise RefusedError(f"the request is malformed: {error!s:.200}") from None
