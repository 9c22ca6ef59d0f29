"""How the leader reads captured output."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import RefusedError
from nestor.protocol.orders import ReadOutput
from nestor.storage.output.segments import read_pages

Cursor = tuple[str, str, int, bool]  # node, segment, offset, and whether the chunk there was read


async def read_output(
    leader: Leader, cursors: Sequence[Cursor], last_bytes: int | None = None
) -> list[Any]:
    """Through the broker that writes it, whose view is never stale; else from the files."""
    by_node = defaultdict(list)
    for number, cursor in enumerate(cursors):
        by_node[cursor[0]].append(number)
    pages: list[Any] = [None] * len(cursors)

    async def read(node: str, numbers: list[int]) -> None:
        own = tuple(cursors[number][1:] for number in numbers)
        member, found = leader.state.members.get(node), None
        if member and not member.silent and node != leader.plan.node:
            found = await leader.ask(node, lambda id: ReadOutput(id, own, last_bytes))
        try:
            directory = leader.state_dir.output
            found = found or await asyncio.to_thread(read_pages, directory, own, last_bytes)
        except (OSError, ValueError) as error:
            raise RefusedError(f"cannot read that output ({error!s:.200})") from None
        for number, page in zip(numbers, found, strict=True):
            pages[number] = page

    await asyncio.gather(*(read(node, numbers) for node, numbers in by_node.items()))
    return pages
