"""Reading what tasks wrote: element after element, each as its chains of chunks."""

import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import NamedTuple

from nestor.api.records import Output, Stream
from nestor.api.session import Session
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import parse_id
from nestor.protocol.states import ACTIVE, RUNNING

_STREAMS: dict[int, Stream] = {1: "stdout", 2: "stderr"}
_QUICKEST_POLL_SECONDS = 0.02
_SLOWEST_POLL_SECONDS = 0.2


class _Element(NamedTuple):
    id: str
    position: int
    state: str
    attempts: int
    attempt_state: str | None  # of the one that was asked for; None if it has not started
    parts: Sequence[tuple[str, str, int, int | None]]  # node, segment, offset, size
    runner: tuple[int, int] | None  # the worker that ran it, and the array there


@dataclass(slots=True)
class _Chain:
    session: Session
    job: str
    node: str
    segment: str
    offset: int
    size_bytes: int | None
    consumed: bool = False
    read_bytes: int = 0


async def read_logs(
    session: Session, job: str, follow: bool, attempt: int | None, last_bytes: int | None = None
) -> AsyncIterator[Output]:
    """With `last_bytes`, all but so much of each stream may be left out."""
    session, prefix, local = await session.locate(job)
    if attempt is not None and attempt < 1:
        raise RefusedError(f"there is no attempt {attempt}; attempts count from 1")
    start, found = 0, False
    while start is not None:
        page = await session.ask(
            "outputs", job=local, attempt=attempt, start=start, skip=not follow
        )
        if page["file"] and start == 0:
            yield _notice(job, f"the output of job {job} goes to {os.fsdecode(page['file'])}")
        elements = [_Element._make(row) for row in page["elements"]]
        found = found or any(element.attempt_state or element.runner for element in elements)
        ready = list(takewhile(lambda e: not follow or e.state not in ACTIVE, elements))
        async for output in _drain(await _find_chains(session, prefix, ready, attempt)):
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
    session: Session, prefix: str, elements: list[_Element], attempt: int | None
) -> list[_Chain]:
    found = await _locate_parts(session, elements, attempt)
    chains = []
    for element in elements:
        holder, theirs = found[_index(element)]
        chains += [_Chain(holder, prefix + element.id, *part) for part in theirs.parts]
    return chains


async def _locate_parts(
    session: Session, elements: list[_Element], attempt: int | None
) -> dict[str, tuple[Session, _Element]]:
    """By index, the instance that ran each element, which in a fan-out is one further down."""
    found = {_index(element): (session, element) for element in elements}
    for worker, part in session.delegations((element.id, element.runner) for element in elements):
        page = await worker.ask("outputs", job=part, attempt=attempt)
        found |= await _locate_parts(worker, list(map(_Element._make, page["elements"])), attempt)
    return found


def _index(element: _Element) -> str:
    return element.id.partition("_")[2]


async def _follow(
    session: Session, prefix: str, element: _Element, only: int | None
) -> AsyncIterator[Output]:
    """One element's output as it comes, from its present attempt to its last."""
    name, number = prefix + element.id, only or element.attempts
    if not only and element.attempt_state != RUNNING:
        number += 1
    chains: dict[str, _Chain] = {}
    seconds = _QUICKEST_POLL_SECONDS
    while True:
        page = await session.ask("outputs", job=element.id, attempt=number)
        element = _Element._make(page["elements"][0])
        for chain in await _find_chains(session, prefix, [element], only):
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
            await session.ask("wait", jobs=[element.id], timeout=seconds)
            seconds = min(2 * seconds, _SLOWEST_POLL_SECONDS)


async def _drain(chains: list[_Chain]) -> AsyncIterator[Output]:
    """All that the chains hold by now, one after the other."""
    while chains:
        session, run = next(groupby(chains, lambda chain: chain.session))
        batch = list(run)
        cursors = [(chain.node, chain.segment, chain.offset, chain.consumed) for chain in batch]
        pages = await session.ask("read_output", cursors=cursors)
        done = 0
        for chain, (chunks, offset, consumed, more) in zip(batch, pages, strict=True):
            chain.offset, chain.consumed = offset, consumed
            for rank, stream, data in chunks:
                chain.read_bytes += len(data)
                yield Output(chain.job, rank, _STREAMS[stream], data)
            if more:
                break
            done += 1
            if (lost := (chain.size_bytes or 0) - chain.read_bytes) > 0:
                message = f"the last {lost:,} bytes that job {chain.job} wrote on {chain.node}"
                yield _notice(chain.job, f"output is cut: {message} were not saved")
        chains = chains[done:]


def _notice(job: str, message: str) -> Output:
    return Output(job, 0, "notice", os.fsencode(message + "\n"))
