"""Copying chains of captured output into files. The files are written off the event loop."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nestor.broker.leader.handlers.output import read_pages_of
from nestor.broker.leader.leader import Leader
from nestor.protocol.errors import NestorError

Failures = dict[bytes, str]  # the reason for each path that could not be written


@dataclass(eq=False)
class Chain:
    """One part's output, on its way to files."""

    paths: Mapping[int, bytes]  # by stream
    node: str
    segment: str
    offset: int
    consumed: bool = False
    read_bytes: int = 0
    has_more: bool = True


async def copy_whole(leader: Leader, chains: list[Chain]) -> Failures:
    """Copy all that the chains hold, each after the whole of the one before it."""
    failures: Failures = {}
    while chains:
        failures |= await copy_some(leader, chains, in_order=True)
        chains = [chain for chain in chains if chain.has_more]
    return failures


async def copy_some(leader: Leader, chains: list[Chain], *, in_order: bool = False) -> Failures:
    """Copy as much as one request reads."""
    cursors = [(each.node, each.segment, each.offset, each.consumed) for each in chains]
    for chain in chains:
        chain.has_more = True
    try:
        pages = await read_pages_of(leader, cursors)
    except NestorError as error:
        for chain in chains:
            chain.has_more = False
        return {path: str(error) for chain in chains for path in chain.paths.values()}
    pieces = defaultdict(list)
    for chain, (chunks, *rest) in zip(chains, pages, strict=True):
        chain.offset, chain.consumed, chain.has_more = rest
        for _, stream, data in chunks:
            chain.read_bytes += len(data)
            if stream in chain.paths:
                pieces[chain.paths[stream]].append(data)
        if in_order and chain.has_more:
            break
    return await asyncio.to_thread(_write, pieces, os.O_APPEND) if pieces else {}


async def empty(paths: Iterable[bytes]) -> Failures:
    nothing = dict.fromkeys(paths, ())
    return await asyncio.to_thread(_write, nothing, os.O_TRUNC) if nothing else {}


def _write(pieces: Mapping[bytes, Iterable[bytes]], flag: int) -> Failures:
    failures = {}
    for path, data in pieces.items():
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # Without O_NONBLOCK, a named pipe with no reader would stop all copying.
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | flag, 0o666)
            os.set_blocking(descriptor, True)
            with open(descriptor, "wb") as file:
                file.write(b"".join(data))
        except OSError as error:
            failures[path] = f"cannot write {os.fsdecode(path)!r} ({error.strerror})"
    return failures
