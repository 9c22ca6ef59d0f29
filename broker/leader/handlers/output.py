"""How the leader reads captured output."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from nestor.broker.core.events import OutputWanted
from nestor.broker.leader.handlers.incoming import Incoming, handled
from nestor.broker.leader.leader import Leader
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.operations import Cursor
from nestor.storage.output.segments import PAGE_BYTES, read_pages


async def read_output(
    incoming: Incoming, *, cursors: list[Cursor], last_bytes: int | None = None
) -> list[Any]:
    if not 0 <= (last_bytes or 0) <= PAGE_BYTES:
        raise RefusedError(f"at most the last {PAGE_BYTES:,} bytes can be asked for")
    await incoming.leader.opened.wait()
    return await read_pages_of(incoming.leader, cursors, last_bytes)


async def read_pages_of(
    leader: Leader, cursors: Sequence[Cursor], last_bytes: int | None = None
) -> list[Any]:
    """Through the broker that writes it, whose view is never stale; else from the files."""
    by_node = defaultdict(list)
    for number, cursor in enumerate(cursors):
        by_node[cursor[0]].append(number)
    pages: list[Any] = [None] * len(cursors)

    async def read(node: str, numbers: list[int]) -> None:
        own = tuple(cursors[number][1:] for number in numbers)
        found = None
        if node != leader.node:
            wanted = partial(OutputWanted, node=node, cursors=own, last_bytes=last_bytes)
            found = await leader.ask(wanted)
        try:
            directory = leader.state_dir.output
            found = found or await asyncio.to_thread(read_pages, directory, own, last_bytes)
        except (OSError, ValueError) as error:
            raise RefusedError(f"cannot read that output ({error!s:.200})") from None
        for number, page in zip(numbers, found, strict=True):
            pages[number] = page

    await asyncio.gather(*(read(node, numbers) for node, numbers in by_node.items()))
    return pages


HANDLERS = dict([handled(operations.read_output, read_output)])
