"""What the workers of a fan-out ask of their parent."""

from collections.abc import Awaitable, Callable
from typing import Any

from nestor.broker.core.fan_out import lender
from nestor.broker.core.fan_out.loans import Chunk, ChunkReport, Family, News, Worker
from nestor.broker.core.model.state import State
from nestor.broker.leader.handlers.call import Call
from nestor.broker.leader.handlers.committing import commit_patiently
from nestor.protocol.arrays import Ranges
from nestor.protocol.errors import RefusedError


async def exchange(
    call: Call,
    attempt: int,
    sequence: int,
    held: list[tuple[int, Ranges]],
    reports: list[Any],
    wanted: int,
    least: int,
) -> Chunk | None:
    """Take outcomes and lend a chunk. Asked again after a reconnection, it lends the same.

    `held` is what the worker had on loan before these reports. It forgets them once answered.
    """
    state = call.leader.state
    family, worker = _find(state, attempt)
    if worker.is_in_doubt:
        lender.take_inventory(family, worker, held)
    if sequence != worker.last_exchange[0]:
        for report in reports:
            lender.take_report(state, family, worker, ChunkReport._make(report))
        worker.last_exchange = (sequence, lender.lend(state, family, worker, wanted, least))
        call.leader.wake()
    if any(ChunkReport._make(report).outcomes for report in reports):
        await commit_patiently(call.leader)
    return worker.last_exchange[1]


async def fan_out_news(call: Call, attempt: int) -> News:
    """Wait for news. Asked again after a reconnection, it tells the same."""
    family, worker = _find(call.leader.state, attempt)
    request = (call.request.client, call.request.id)
    if worker.last_news and worker.last_news[0] == request:
        return worker.last_news[1]

    def has_more() -> bool:
        return worker.is_hungry and bool(family.lendable())

    await call.leader.until(lambda: worker.revoked or has_more() or worker.is_in_doubt)
    news = News(has_more(), worker.is_in_doubt, worker.revoked)
    worker.is_hungry &= not news.has_more
    worker.revoked, worker.last_news = [], (request, news)
    return news


def _find(state: State, attempt: int) -> tuple[Family, Worker]:
    if running := state.attempts.get(attempt):
        for family in state.families.values():
            if worker := family.workers.get(running.job.id):
                return family, worker
    raise RefusedError("its array has ended")


FUNCTIONS: list[Callable[..., Awaitable[Any]]] = [exchange, fan_out_news]
