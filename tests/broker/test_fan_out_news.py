"""What a fan-out's parent tells a worker must survive a reply that is lost on its way."""

import asyncio
from types import SimpleNamespace

from nestor.broker.core.fan_out.loans import Family, Worker
from nestor.broker.core.fan_out.requests import fan_out_news
from nestor.broker.leader.handlers.call import Call
from nestor.protocol.requests import Envelope

ATTEMPT, REVOKED = 7, [(1, ((0, 9, 1),))]


def test_a_repeated_request_gets_the_same_news_and_the_next_one_waits():
    array = SimpleNamespace(progress=SimpleNamespace(ready=[10]), held=False, blockers=0)
    worker = Worker(SimpleNamespace(id=2), revoked=list(REVOKED), is_hungry=True)
    family = Family(1, None, {1: array}, {2: worker})

    async def until(condition):
        if not condition():
            raise asyncio.InvalidStateError

    state = SimpleNamespace(attempts={ATTEMPT: worker}, families={1: family})
    leader = SimpleNamespace(state=state, until=until)

    def ask(number):
        call = Call(leader, Envelope(0, b"worker", number, number, "fan_out_news", {}))
        try:
            return asyncio.run(fan_out_news(call, ATTEMPT))
        except asyncio.InvalidStateError:
            return "waits"

    assert [ask(1), ask(1), ask(2)] == [(True, False, REVOKED), (True, False, REVOKED), "waits"]
