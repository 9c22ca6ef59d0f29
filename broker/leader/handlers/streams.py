"""Requests that reach through to a node: input, output, and processes for `mpirun`."""

from typing import Any

from nestor.broker.leader import output_reading
from nestor.broker.leader.handlers.call import Call
from nestor.broker.leader.handlers.committing import commit_patiently
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.hostlist import match_hosts
from nestor.protocol.ids import parse_id
from nestor.protocol.orders import Execute, Input
from nestor.storage.output.segments import PAGE_BYTES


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


async def read_output(
    call: Call, cursors: list[output_reading.Cursor], last_bytes: int | None = None
) -> list[Any]:
    if not 0 <= (last_bytes or 0) <= PAGE_BYTES:
        raise RefusedError(f"at most the last {PAGE_BYTES:,} bytes can be asked for")
    return await output_reading.read_output(call.leader, cursors, last_bytes)
