"""What a client sends, and what comes back. operations.py lists what it can ask for.

There are only requests and their replies. A client that wants news asks with a cursor and is
answered when there is some, so a broker never buffers on behalf of a slow reader.
"""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from nestor.protocol import errors
from nestor.protocol.wire import pack

P = ParamSpec("P")
R = TypeVar("R")
Context = TypeVar("Context")  # what a server needs beside the arguments, such as a database


class Operation(Generic[P, R]):
    """Something that an instance can be asked, with the parameters `P` and a reply of type `R`."""

    __slots__ = ("name", "parameters", "read_reply", "signature")

    def __init__(
        self, name: str, signature: Callable[P, R], read_reply: Callable[[Any], R]
    ) -> None:
        self.name = name
        self.signature = signature
        self.parameters: dict[str, Any] = signature.__annotations__  # the type of each, by name
        self.parameters.pop("return", None)  # it may name a type that only mypy has imported
        self.read_reply = read_reply  # a named tuple arrives as a plain one

    def __call__(self, *_: P.args, **arguments: P.kwargs) -> "Request[R]":
        return Request(self, arguments)

    def served_by(
        self, function: Callable[Concatenate[Context, P], R]
    ) -> "tuple[Operation[..., Any], Callable[Concatenate[Context, ...], Any]]":
        """An item of `Servers`, for which mypy checks the function against this operation."""
        return self, function


Servers = dict[Operation[..., Any], Callable[Concatenate[Context, ...], Any]]


class Request(Generic[R]):
    """An operation with its arguments."""

    __slots__ = ("arguments", "operation")

    def __init__(self, operation: Operation[..., R], arguments: dict[str, Any]) -> None:
        self.operation = operation
        self.arguments = arguments

    def read(self, reply: "Reply") -> R:
        """The result, unless the reply is an error, which is raised."""
        return self.operation.read_reply(reply.result())


class Envelope(NamedTuple):
    """A request as it travels."""

    version: int
    client: bytes  # the same across reconnections, so that a repeated write applies once
    id: int
    oldest: int  # no request below this id will be sent again
    operation: str
    arguments: dict[str, Any]


class Reply(NamedTuple):
    id: int
    error: str | None  # the name of a class in `errors`
    body: Any  # the result, or the error's message

    def result(self) -> Any:
        if self.error is None:
            return self.body
        raise getattr(errors, self.error, errors.NestorError)(self.body)


class Submitted(NamedTuple):
    """The answer to `submit` for one job."""

    job: int
    existed: bool  # an earlier submit had made it, and it is left as it was
    notice: str | None = None  # for the submitter


def pack_result(request_id: int, body: Any) -> bytes:
    return pack((request_id, None, body))


def pack_error(request_id: int, error: errors.NestorError) -> bytes:
    return pack((request_id, type(error).__name__, str(error)))
