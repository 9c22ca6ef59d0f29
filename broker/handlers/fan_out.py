"""What the workers of a fan-out ask of their parent."""

from collections.abc import Awaitable, Callable
from typing import Any

from nestor.broker.core import fan_out
from nestor.broker.core.families import Chunk, ChunkReport, Family, Worker
from nestor.broker.core.state import State
from nestor.broker.handlers.call import Call
from nestor.protocol.errors import RefusedError


async def exchange(
    call: Call, attempt: int, sequence: int, reports: list[Any], wanted: int
) -> Chunk | None:
    """Take outcomes and lend a chunk. Asked again after a reconnection, it lends the same."""
    state = call.leader.state
    family, worker = _find(state, attempt)
    if sequence != worker.last_exchange[0]:
        for report in reports:
            fan_out.take_report(state, family, worker, ChunkReport._make(report))
        worker.last_exchange = (sequence, fan_out.lend(state, family, worker, wanted))
        call.leader.wake()
    return worker.last_exchange[1]


async def fan_out_news(call: Call, attempt: int) -> tuple[bool, Any]:
    """Whether there is work again for a worker that asked in vain, and what was cancelled."""
    family, worker = _find(call.leader.state, attempt)

    def has_more() -> bool:
        return worker.is_hungry and bool(family.lendable())

    await call.leader.until(lambda: worker.revoked or has_more())
    news = (has_more(), worker.revoked)
    worker.is_hungry &= not news[0]
    worker.revoked = []
    return news


def _find(state: State, attempt: int) -> tuple[Family, Worker]:
    if running := state.attempts.get(attempt):
        for family in state.families.values():
            if worker := family.workers.get(running.job.id):
                return family, worker
    raise RefusedError("its array has ended")


FUNCTIONS: list[Callable[..., Awaitable[Any]]] = [exchange, fan_out_news]
