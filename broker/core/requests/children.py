"""What a running job asks of the instance that runs it. Most of it comes from a child's leader."""

from nestor.broker.core.fan_out import lending
from nestor.broker.core.fan_out.loans import FanOut, Loans
from nestor.broker.core.model import waits
from nestor.broker.core.model.procedures import Steps
from nestor.broker.core.parent import shrink
from nestor.broker.core.parent.grant import Grant
from nestor.broker.core.requests.context import Context, at_once, in_steps, reading_request
from nestor.broker.core.requests.resize import await_consent, checked_grow
from nestor.protocol import operations
from nestor.protocol.arrays import Ranges
from nestor.protocol.errors import RefusedError
from nestor.protocol.holdings import Consent, GiveBack, Grow, Holdings
from nestor.protocol.loans import Chunk, ChunkReport, LoanNews
from nestor.resources.allocation import Allocation
from nestor.storage.jobs.work import CountResults


def holdings(
    context: Context, *, attempt: int, after: int = 0, timeout: float | None = None
) -> Steps[Holdings | None]:
    grant = _grant(context, attempt)
    if (yield from waits.until(context.state, lambda: grant.is_settled(after), timeout)):
        return (yield from _settled(context, grant))
    return None


def acknowledge(context: Context, *, attempt: int, version: int) -> Steps[None]:
    grant = _grant(context, attempt)
    shrink.acknowledge(context.state, context.instance.grants, grant, version)
    yield from _settled(context, grant)


def new_leader(context: Context, *, attempt: int) -> Steps[Holdings]:
    """It will use all that it is told of, so what an earlier leader gave back must not count."""
    grant = _grant(context, attempt)
    grant.leaders += 1
    context.instance.grants.revise(grant)
    return (yield from _settled(context, grant))


def count_results(context: Context, *, attempt: int) -> Steps[int]:
    return waits.read(context.state, CountResults(_grant(context, attempt).attempt.job.id))


def grant_more(context: Context, *, attempt: int, grow: Grow) -> Steps[Consent]:
    grant = _grant(context, attempt)
    denial = yield from await_consent(context, grant, checked_grow(grow))
    return Consent(denial, (yield from _settled(context, grant)))


def withdraw(context: Context, *, attempt: int, token: bytes) -> Steps[Consent]:
    grant = _grant(context, attempt)
    context.instance.grow_requests.deny_each(grant, "it is no longer needed", token)
    return Consent(None, (yield from _settled(context, grant)))


def take_back(context: Context, *, attempt: int, given: GiveBack) -> Steps[Consent]:
    state, grants, grant = context.state, context.instance.grants, _grant(context, attempt)
    with reading_request():
        allocation = Allocation.unpack(given.allocation)
    if given.leaders == grant.leaders or given.token in grant.applied:
        refusal = shrink.take_back(state, grants, grant, given.token, allocation, given.seconds)
    else:
        refusal = "the child's leader was restarted meanwhile; try again"
    yield from waits.until(state, lambda: grant.has_freed_all)
    return Consent(refusal, (yield from _settled(context, grant)))


def out_of_time(context: Context, *, attempt: int) -> None:
    _grant(context, attempt).is_out_of_time = True


def exchange(
    context: Context,
    *,
    attempt: int,
    sequence: int,
    held: list[tuple[int, Ranges]],
    reports: list[ChunkReport],
    wanted: int,
    least: int,
) -> Steps[Chunk | None]:
    """The child forgets the outcomes once it is answered. Asked again, this lends the same."""
    state, (fan_out, loans) = context.state, _loans(context, attempt)
    if loans.needs_inventory:
        lending.take_inventory(fan_out, loans, held, sequence - 1)
    # A child that an earlier leader was killing may still be running what it had on loan.
    yield from waits.until(state, lambda: not state.has_strays)
    if sequence != loans.last_exchange[0] and not loans.child.has_ended:
        for report in reports:
            lending.take_report(state, fan_out, loans, report)
        loans.last_exchange = (sequence, lending.lend(state, fan_out, loans, wanted, least))
    if any(report.outcomes for report in reports):
        yield from waits.commit_patiently(state)
    return loans.last_exchange[1]


def loan_news(context: Context, *, attempt: int) -> Steps[LoanNews]:
    """Asked again after a break in contact, this tells the same."""
    fan_out, loans = _loans(context, attempt)
    if loans.last_news and loans.last_news[0] == context.token:
        return loans.last_news[1]

    def has_more() -> bool:
        return loans.wants_more and bool(fan_out.lendable())

    yield from waits.until(
        context.state, lambda: loans.revoked or has_more() or loans.needs_inventory
    )
    news = LoanNews(has_more(), loans.needs_inventory, loans.revoked)
    loans.wants_more &= not news.has_more
    loans.revoked, loans.last_news = [], (context.token, news)
    return news


def _settled(context: Context, grant: Grant) -> Steps[Holdings]:
    """What a job holds, once all of that is on disk."""
    yield from waits.until(context.state, grant.is_settled)
    if not grant.is_held:
        raise RefusedError("the job is not running")
    return context.instance.grants.holdings(grant)


def _grant(context: Context, attempt: int) -> Grant:
    running = context.state.attempts.get(attempt)
    if running is None or running.run is None:
        raise RefusedError("the job is not running")
    return context.instance.grants.of(running)


def _loans(context: Context, attempt: int) -> tuple[FanOut, Loans]:
    if running := context.state.attempts.get(attempt):
        for fan_out in context.instance.lender.fan_outs.values():
            if loans := fan_out.loans.get(running.job.id):
                return fan_out, loans
    raise RefusedError("its array has ended")


SERVED = [
    in_steps(operations.holdings, holdings),
    in_steps(operations.acknowledge, acknowledge),
    in_steps(operations.new_leader, new_leader),
    in_steps(operations.count_results, count_results),
    in_steps(operations.grant_more, grant_more),
    in_steps(operations.withdraw, withdraw),
    in_steps(operations.take_back, take_back),
    at_once(operations.out_of_time, out_of_time),
    in_steps(operations.exchange, exchange),
    in_steps(operations.loan_news, loan_news),
]
