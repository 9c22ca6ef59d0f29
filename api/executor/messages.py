"""What a client and its workers tell each other."""

from collections.abc import Sequence
from typing import NamedTuple

from nestor.protocol.wire import Codec

OTHER_VERSION = "The worker did not begin the call."  # in place of a traceback


class Version(NamedTuple):
    """Of an imported function, as it counts in the key of a call."""

    module: str
    name: str
    digest: bytes
    path: bytes
    line: int


class Request(NamedTuple):
    call: int
    function: int
    arguments: bytes
    inputs: Sequence[bytes]  # the results of the futures among the arguments
    versions: Sequence[Version]  # those that the call's key depends on


class Reply(NamedTuple):
    call: int
    seconds: float
    value: bytes | None  # the result or the exception; None if that could not be pickled
    traceback: str | None  # only of an exception


class Batch(NamedTuple):
    requests: Sequence[Request]
    functions: dict[int, bytes]  # those that this worker does not have yet
    forget: bool  # the functions of earlier batches


class Dismissal(NamedTuple):
    pass


class Ready(NamedTuple):
    job: int
    age_seconds: float
    requested_at: float  # as its command line says, on the client's monotonic clock


class Report(NamedTuple):
    replies: Sequence[Reply]
    returned: Sequence[int]  # calls that it has not begun, and will not
    is_stuck: bool  # in a call that takes long


Message = Batch | Dismissal | Ready | Report

CODEC: Codec[Message] = Codec({0: Batch, 1: Dismissal, 2: Ready, 3: Report})
