"""Requests that reach through to a node: input, output, and processes for `mpirun`."""

import asyncio
from collections import defaultdict
from typing import Any

from nestor.broker.handlers.call import Call
from nestor.broker.handlers.committing import commit_patiently
from nestor.kvs.segments import read_pages
from nestor.protocol.errors import RefusedError
from nestor.protocol.hostlist import match_hosts
from nestor.protocol.ids import parse_id
from nestor.protocol.orders import Execute, Input, ReadOutput


async def stdin(call: Call, job: str, data: bytes) -> bool:
    """Whether the task may want more. A piece arrives once, whatever breaks on its way."""
    leader = call.leader
    target = leader.state.jobs.get(parse_id(job).job)
    if target is None:
        return False
    await leader.until(lambda: target.ended or target.progress.running)
    attempt = target.progress.attempts.get(0)
    if attempt is None or not target.template.spec.attached or target.template.spec.input:
        return False
    if attempt.id in leader.state.changes.attempts or not leader.journal.idle:
        await commit_patiently(leader)  # or the next leader could start it over, on half its input
    node, piece = attempt.nodes[0], (call.request.client, call.request.id)
    wants_more = None
    while wants_more is None and node in attempt.open:
        wants_more = await leader.ask(node, lambda id: Input(id, attempt.id, data, piece))
    return bool(wants_more)


async def execute(call: Call, attempt: int, node: str, argv: list[bytes]) -> int:
    running = call.leader.state.attempts.get(attempt)
    found = match_hosts([node], running.open).get(node) if running else None
    if found is None or not argv:
        raise RefusedError(f"{node} is not a node of this job; leave the host list to Nestor")
    status = await call.leader.ask(found, lambda id: Execute(id, attempt, tuple(argv)))
    return 255 if status is None else int(status)


async def read_output(call: Call, cursors: list[tuple[str, str, int, bool]]) -> list[Any]:
    """Through the broker that writes it, whose view is never stale; else from the files."""
    leader = call.leader
    by_node = defaultdict(list)
    for number, cursor in enumerate(cursors):
        by_node[cursor[0]].append(number)
    pages: list[Any] = [None] * len(cursors)

    async def read(node: str, numbers: list[int]) -> None:
        own = tuple(cursors[number][1:] for number in numbers)
        member, found = leader.state.members.get(node), None
        if member and not member.silent and node != leader.plan.node:
            found = await leader.ask(node, lambda id: ReadOutput(id, own))
        try:
            found = found or await asyncio.to_thread(read_pages, leader.state_dir.output, own)
        except (OSError, ValueError) as error:
            raise RefusedError(f"cannot read that output ({error!s:.200})") from None
        for number, page in zip(numbers, found, strict=True):
            pages[number] = page

    await asyncio.gather(*(read(node, numbers) for node, numbers in by_node.items()))
    return pages
