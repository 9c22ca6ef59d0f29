"""What a client sends, and what comes back.

There are only requests and their replies. A client that wants news asks with a cursor and is
answered when there is some, so a broker never buffers on behalf of a slow reader.
"""

from typing import Any, NamedTuple

from nestor.protocol import errors
from nestor.protocol.wire import pack


class Request(NamedTuple):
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
