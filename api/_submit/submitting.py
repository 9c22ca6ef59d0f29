"""Sending jobs: many to a message, and the next message before the last is answered."""

from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from nestor.api._transport.session import Answer, Session
from nestor.api._values.values import to_argv
from nestor.api.options import ChildOptions, Command, JobOptions, given
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.notices import warn
from nestor.protocol.requests import Reply, Request, Submitted
from nestor.protocol.spec import Dependency
from nestor.storage.resuming import resume_advice

# Small enough that the leader keeps its cores busy while it takes a message in.
JOBS_A_MESSAGE = 500
BYTES_A_MESSAGE = 4 * 2**20
MESSAGES_IN_FLIGHT = 4
_LABELS = {"name", "key"}  # the options that are not part of a spec

Entry = Command | Mapping[str, Any]


class PartlySubmittedError(NestorError):
    """`submit_many` failed after some jobs had been accepted. `jobs` has their ids."""

    def __init__(self, message: str, jobs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.jobs = list(jobs)


async def submit(
    session: Session, entries: Iterable[Entry], options: Mapping[str, Any], **role: Any
) -> list[Submitted]:
    accepted: list[Submitted] = []
    in_flight: deque[Awaitable[list[Submitted]]] = deque()
    try:
        for message in _messages(session, entries, options, role):
            request = message.request(session)
            in_flight.append(await send(session, request, may_wait=not role.get("bound")))
            if len(in_flight) == MESSAGES_IN_FLIGHT:
                accepted += await in_flight.popleft()
        while in_flight:
            accepted += await in_flight.popleft()
    except NestorError as error:
        for pending in in_flight:
            with suppress(NestorError):
                accepted += await pending
        if not accepted:
            raise
        summary = f"{error} ({len(accepted):,} other jobs were accepted)"
        raise PartlySubmittedError(summary, (str(each.job) for each in accepted)) from error
    show_notices(accepted)
    return accepted


async def send(
    session: Session, request: Request[list[Submitted]], *, may_wait: bool
) -> Awaitable[list[Submitted]]:
    """Jobs that `may_wait` for the next leader go into an instance that was named and has ended."""
    if not (may_wait and session.was_named_ended) or await session.connect():
        return await session.send(request)
    deliver, reply = session.waiter.expect()
    deliver(Reply(0, None, await session.ask(request)))
    warn(f"the instance has ended, so the job waits; {resume_advice(session.state_dir)}")
    return Answer(request, reply)


def show_notices(accepted: Iterable[Submitted]) -> None:
    """Pass on what the leader has to say, each thing once."""
    for notice in dict.fromkeys(job.notice for job in accepted if job.notice):
        warn(notice)


class Message:
    def __init__(self) -> None:
        self.blobs: dict[bytes, None] = {}
        self.specs: dict[bytes, int] = {}
        self.jobs: list[operations.SentJob] = []
        self.after: list[tuple[Dependency, ...]] | None = None  # for each job of a workflow
        self.size_bytes = 0

    def number(self, spec: bytes, blobs: list[bytes]) -> int:
        if (number := self.specs.get(spec)) is None:
            number = self.specs[spec] = len(self.specs)
            self.size_bytes += len(spec) + sum(len(b) for b in blobs if b not in self.blobs)
            self.blobs |= dict.fromkeys(blobs)
        return number

    def request(self, session: Session) -> Request[list[Submitted]]:
        return operations.submit(
            blobs=list(self.blobs),
            specs=list(self.specs),
            jobs=self.jobs,
            command=session.is_command,
            after=self.after,
        )


def _messages(
    session: Session, entries: Iterable[Entry], common: Mapping[str, Any], role: dict[str, Any]
) -> Iterator[Message]:
    # The commands that submit nothing do without it.
    from nestor.api._submit.specs import SharedOptions, SpecReader, command_of

    known = ChildOptions if "child" in role else JobOptions
    shared = SharedOptions(given(common, known))
    reader = SpecReader(session.state_dir, **role)
    message = Message()
    for entry in entries:
        options, of_spec = shared.options, shared
        if type(entry) is not list and isinstance(entry, Mapping):  # the first test is much faster
            own = dict(entry)
            words = to_argv(own.pop("command", ()))
            options = {**options, **given(own, known)}
            if own.keys() - _LABELS:
                of_spec = SharedOptions(options)
        else:
            words = to_argv(entry)
        argv, name = command_of(words, options)
        if not argv and "child" not in role:
            raise RefusedError("the command is empty; name a program to run")
        spec, blobs = reader.pack_shared(of_spec, argv)
        message.jobs.append((message.number(spec, blobs), argv, name, options.get("key")))
        message.size_bytes += sum(map(len, argv))
        if len(message.jobs) == JOBS_A_MESSAGE or message.size_bytes >= BYTES_A_MESSAGE:
            yield message
            message = Message()
    if message.jobs:
        yield message
