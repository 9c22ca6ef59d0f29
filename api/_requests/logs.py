"""Reading what tasks wrote: element after element, each as its chains of chunks."""

import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, takewhile

from nestor.api._requests.log_files import LogFile
from nestor.api._transport.session import Session
from nestor.api.records import Output, Stream
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import parse_id
from nestor.protocol.replies import ElementOutput
from nestor.protocol.states import ACTIVE, RUNNING
from nestor.storage.output.output_files import FILE_NOTES, Opened
from nestor.storage.output.segments import FILE_NOTE, PAGE_BYTES

_STREAMS: dict[int, Stream] = {1: "stdout", 2: "stderr"}
_QUICKEST_POLL_SECONDS = 0.02
_SLOWEST_POLL_SECONDS = 0.2


@dataclass(slots=True)
class _Chain:
    session: Session
    job: str
    element: ElementOutput  # as `session` knows it
    attempt: int
    node: str
    segment: str
    offset: int
    size_bytes: int | None
    consumed: bool = False
    read_bytes: int = 0
    files: dict[int, LogFile] = field(default_factory=dict)  # that the tasks wrote, by stream


async def read_logs(
    session: Session, job: str, follow: bool, attempt: int | None, last_bytes: int | None = None
) -> AsyncIterator[Output]:
    """With `last_bytes`, all but so much of each stream may be left out."""
    session, prefix, local = await session.locate(job)
    if attempt is not None and attempt < 1:
        raise RefusedError(f"there is no attempt {attempt}; attempts count from 1")
    start: int | None = 0
    found = False
    last_bytes = None if follow or (last_bytes or 0) > PAGE_BYTES else last_bytes
    while start is not None:
        page = await session.ask(
            operations.outputs(job=local, attempt=attempt, start=start, skip=not follow)
        )
        elements = page["elements"]
        has_no_trace = not any(element.parts or element.runner for element in elements)
        if page["file"] and start == 0 and has_no_trace and not follow:
            yield _notice(job, f"the output of job {job} goes to {os.fsdecode(page['file'])}")
        found = found or any(element.attempt_state or element.runner for element in elements)
        ready = list(takewhile(lambda e: not follow or e.state not in ACTIVE, elements))
        chains = await _find_chains(session, prefix, ready, attempt)
        async for output in _drain(chains, last_bytes):
            yield output
        start = page["next"]
        if len(ready) < len(elements):
            active = elements[len(ready)]
            async for output in _follow(session, prefix, active, attempt):
                yield output
            start, found = active.position + 1, True
            if parse_id(active.id).index is None:
                return
    if attempt is not None and not found:
        raise RefusedError(f"job {job} has no attempt {attempt}; `nestor status` counts them")


async def _find_chains(
    session: Session, prefix: str, elements: Sequence[ElementOutput], attempt: int | None
) -> list[_Chain]:
    found = await _locate_parts(session, elements, attempt)
    chains = []
    for element in elements:
        holder, theirs = found[_index(element)]
        number = attempt or theirs.attempts
        chains += [
            _Chain(holder, prefix + element.id, theirs, number, *part) for part in theirs.parts
        ]
    return chains


async def _locate_parts(
    session: Session, elements: Sequence[ElementOutput], attempt: int | None
) -> dict[str, tuple[Session, ElementOutput]]:
    """By index, the instance that ran each element, which in a fan-out is one further down."""
    found = {_index(element): (session, element) for element in elements}
    for worker, part in session.delegations((element.id, element.runner) for element in elements):
        page = await worker.ask(operations.outputs(job=part, attempt=attempt))
        found |= await _locate_parts(worker, page["elements"], attempt)
    return found


def _index(element: ElementOutput) -> str:
    return element.id.partition("_")[2]


async def _follow(
    session: Session, prefix: str, element: ElementOutput, only: int | None
) -> AsyncIterator[Output]:
    """One element's output as it comes, from its present attempt to its last."""
    name, number = prefix + element.id, only or element.attempts
    if not only and element.attempt_state != RUNNING:
        number += 1
    chains: dict[str, _Chain] = {}
    seconds = _QUICKEST_POLL_SECONDS
    while True:
        page = await session.ask(operations.outputs(job=element.id, attempt=number))
        element = page["elements"][0]
        for chain in await _find_chains(session, prefix, [element], only):
            chain.attempt = chain.attempt if element.runner else number
            chains.setdefault(chain.node, chain).size_bytes = chain.size_bytes
        async for output in _drain(list(chains.values())):
            seconds = _QUICKEST_POLL_SECONDS
            yield output
        if element.state not in ACTIVE and number >= element.attempts:
            return
        if element.attempt_state not in (None, RUNNING) or number < element.attempts:
            if only:
                return
            yield _notice(name, f"attempt {number} of job {name} is over; it runs again")
            number, chains = number + 1, {}
        else:
            await session.ask(operations.wait(jobs=[element.id], timeout=seconds))
            seconds = min(2 * seconds, _SLOWEST_POLL_SECONDS)


async def _drain(chains: list[_Chain], last_bytes: int | None = None) -> AsyncIterator[Output]:
    """All that the chains hold by now, one after the other."""
    while chains:
        session, run = next(groupby(chains, lambda chain: chain.session))
        batch = list(run)
        cursors = [(chain.node, chain.segment, chain.offset, chain.consumed) for chain in batch]
        pages = await session.ask(operations.read_output(cursors=cursors, last_bytes=last_bytes))
        done = 0
        for chain, (chunks, offset, consumed, more) in zip(batch, pages, strict=True):
            chain.offset, chain.consumed = offset, consumed
            for rank, stream, data in chunks:
                chain.read_bytes += len(data)
                if stream == FILE_NOTE:
                    _take_notes(chain, data)
                else:
                    yield Output(chain.job, rank, _STREAMS[stream], data)
            if more:
                break
            done += 1
            async for output in _read_files(chain, last_bytes):
                yield output
            if last_bytes is None and (lost := (chain.size_bytes or 0) - chain.read_bytes) > 0:
                message = f"the last {lost:,} bytes that job {chain.job} wrote on {chain.node}"
                yield _notice(chain.job, f"output is cut: {message} were not saved")
        chains = chains[done:]


def _take_notes(chain: _Chain, packed: bytes) -> None:
    for note in FILE_NOTES.unpack(packed):
        if isinstance(note, Opened):
            chain.files[note.stream] = LogFile(note.path)
        else:
            chain.files[note.stream].closed = note


async def _read_files(chain: _Chain, last_bytes: int | None) -> AsyncIterator[Output]:
    for stream, file in chain.files.items():
        later = partial(_end_saved_later, chain)
        async for piece in file.read(chain.session.waiter, last_bytes, later):
            if isinstance(piece, str):
                yield _notice(chain.job, f"job {chain.job}: {piece}")
            elif piece:
                yield Output(chain.job, 0, _STREAMS[stream], piece)


async def _end_saved_later(chain: _Chain, path: bytes) -> bytes | None:
    """What the next attempt that opened a file found at its end; None if none has opened it."""
    for number in range(chain.attempt + 1, chain.element.attempts + 1):
        page = await chain.session.ask(operations.outputs(job=chain.element.id, attempt=number))
        for node, segment, offset, _ in page["elements"][0].parts:
            (first, *_), *_ = await chain.session.ask(
                operations.read_output(cursors=[(node, segment, offset, False)], last_bytes=1)
            )
            notes = [FILE_NOTES.unpack(data)[0] for _, stream, data in first if stream == FILE_NOTE]
            for note in notes:
                if isinstance(note, Opened) and note.path == path:
                    return note.earlier_end
    return None


def _notice(job: str, message: str) -> Output:
    return Output(job, 0, "notice", os.fsencode(message + "\n"))
