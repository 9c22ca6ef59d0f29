"""Sending jobs: many to a message, and the next message before the last is answered."""

from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from typing import Any

from nestor.api.options import ChildOptions, Command, JobOptions, given
from nestor.api.session import Session
from nestor.api.specs import SpecReader
from nestor.api.values import to_argv
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.requests import Reply

# Small enough that the leader keeps its cores busy while it takes a message in.
JOBS_A_MESSAGE = 500
BYTES_A_MESSAGE = 4 * 2**20
MESSAGES_IN_FLIGHT = 4

Entry = Command | Mapping[str, Any]
Accepted = tuple[int, bool]  # a job's id, and whether it was there already


class PartlySubmittedError(NestorError):
    """`submit_many` failed after some jobs had been accepted. `jobs` has their ids."""

    def __init__(self, message: str, jobs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.jobs = list(jobs)


async def submit(
    session: Session, entries: Iterable[Entry], options: Mapping[str, Any], **role: Any
) -> list[Accepted]:
    accepted: list[Accepted] = []
    in_flight: deque[Awaitable[Reply]] = deque()
    try:
        for message in _messages(session, entries, options, role):
            in_flight.append(await session.send("submit", command=session.is_command, **message))
            if len(in_flight) == MESSAGES_IN_FLIGHT:
                accepted += (await in_flight.popleft()).result()
        while in_flight:
            accepted += (await in_flight.popleft()).result()
    except NestorError as error:
        for reply in [await pending for pending in in_flight]:
            accepted += () if reply.error else reply.body
        if not accepted:
            raise
        summary = f"{error} ({len(accepted):,} other jobs were accepted)"
        raise PartlySubmittedError(summary, (str(job) for job, _ in accepted)) from error
    return accepted


class Message:
    def __init__(self) -> None:
        self.blobs: dict[bytes, None] = {}
        self.specs: dict[bytes, int] = {}
        self.jobs: list[tuple[int, list[bytes], str | None, str | None]] = []
        self.size_bytes = 0

    def number(self, spec: bytes, blobs: list[bytes]) -> int:
        if spec not in self.specs:
            self.specs[spec] = len(self.specs)
            self.size_bytes += len(spec) + sum(len(b) for b in blobs if b not in self.blobs)
            self.blobs |= dict.fromkeys(blobs)
        return self.specs[spec]

    def arguments(self) -> dict[str, Any]:
        return {"blobs": list(self.blobs), "specs": list(self.specs), "jobs": self.jobs}


def _messages(
    session: Session, entries: Iterable[Entry], shared: Mapping[str, Any], role: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    known = ChildOptions if "child" in role else JobOptions
    shared = given(shared, known)
    reader = SpecReader(session.state_dir, **role)
    shared_specs: dict[bytes | None, tuple[bytes, list[bytes]]] = {}  # by captured script
    message = Message()
    for entry in entries:
        own = dict(entry) if isinstance(entry, Mapping) else {"command": entry}
        argv = to_argv(own.pop("command", ()))
        if not argv and "child" not in role:
            raise RefusedError("the command is empty; name a program to run")
        options = {**shared, **given(own, known)} if own else shared
        script = argv[0] if argv and options.get("capture_script") else None
        if own.keys() - {"name", "key"}:
            spec = reader.pack(options, script)
        elif (cached := shared_specs.get(script)) is None:
            spec = shared_specs[script] = reader.pack(options, script)
        else:
            spec = cached
        message.jobs.append((message.number(*spec), argv, options.get("name"), options.get("key")))
        message.size_bytes += sum(map(len, argv))
        if len(message.jobs) == JOBS_A_MESSAGE or message.size_bytes >= BYTES_A_MESSAGE:
            yield message.arguments()
            message = Message()
    if message.jobs:
        yield message.arguments()
