"""Batching and blame, with no process: workers are played by the test."""

import random
from collections import Counter, deque

import pytest

from nestor.api.executor.backlog import BATCH_CALLS, KEPT_FUNCTIONS, MAX_LOSSES, Backlog, Worker
from nestor.api.executor.calls import Call, CallFuture
from nestor.api.executor.functions import Function
from nestor.api.executor.messages import Reply, Report


def queue(backlog, numbers, kind="f"):
    for number in numbers:
        function = Function(number % 1000, "f", kind, b"pickle")
        call = Call(number, CallFuture(lambda _: None, number), function, b"", (), None)
        backlog.queue[number] = call


def finish(backlog, worker, requests, seconds):
    replies = [Reply(request.call, seconds, b"", None) for request in requests]
    return backlog.take_report(worker, Report(replies, (), False))


def sizes(backlog):
    return [len(batch.requests) for _, batch in backlog.assign()]


@pytest.mark.parametrize(("seconds", "then"), [(1, [1]), (0.006, [4, 4]), (0, [BATCH_CALLS] * 2)])
def test_only_calls_known_to_be_short_are_batched_and_sent_ahead(seconds, then):
    backlog, worker = Backlog(0), Worker()
    backlog.add_worker(worker)
    queue(backlog, range(5000))
    ((_, first),) = backlog.assign()
    assert len(first.requests) == 1
    finish(backlog, worker, first.requests, seconds)
    assert sizes(backlog) == then


def test_a_call_of_another_kind_joins_no_batch():
    backlog, worker = Backlog(0), Worker()
    backlog.add_worker(worker)
    queue(backlog, range(4))
    queue(backlog, [4], "unknown")
    finish(backlog, worker, next(backlog.assign())[1].requests, 0)
    assert sizes(backlog) == [3]
    assert backlog.queue[4].future.cancel()


def test_a_call_that_keeps_losing_its_worker_is_given_up():
    backlog, given_up = Backlog(0), []
    queue(backlog, [0])
    for _ in range(MAX_LOSSES):
        backlog.add_worker(worker := Worker())
        assert sizes(backlog) == [1]
        given_up.append(len(backlog.lose(worker, has_died=False)))
    assert given_up == [0] * (MAX_LOSSES - 1) + [1]


@pytest.mark.parametrize("seed", range(20))
def test_each_call_ends_once_and_only_the_deadly_ones_fail(seed):
    dice, backlog = random.Random(seed), Backlog(retries=1)
    queue(backlog, range(2000))
    deadly, slow = set(dice.sample(range(2000), 3)), set(dice.sample(range(2000), 20))
    inboxes, functions, answered, failed, runs = {}, {}, [], [], Counter()
    while backlog.queue or any(inboxes.values()):
        while len(inboxes) < 3:
            backlog.add_worker(worker := Worker())
            inboxes[worker], functions[worker] = deque(), set()
        for worker, batch in backlog.assign():
            kept = set() if batch.forget else functions[worker]
            functions[worker] = kept | batch.functions.keys()
            assert {request.function for request in batch.requests} <= functions[worker]
            assert len(functions[worker]) < KEPT_FUNCTIONS + BATCH_CALLS
            inboxes[worker].append(batch.requests)
            assert len(inboxes[worker]) <= 2
        worker = dice.choice([each for each, inbox in inboxes.items() if inbox])
        requests, done = deque(inboxes[worker].popleft()), []
        while requests and worker in inboxes:
            runs[(request := requests.popleft()).call] += 1
            if request.call in deadly:
                failed += backlog.lose(worker, has_died=True)
                del inboxes[worker]
            elif request.call in slow:
                returned = [each.call for rest in (requests, *inboxes[worker]) for each in rest]
                replies = [Reply(each.call, 0, b"", None) for each in done]
                answered += backlog.take_report(worker, Report(replies, returned, True))
                requests, done, inboxes[worker] = deque(), [], deque()
            done.append(request)
        if worker in inboxes:
            answered += finish(backlog, worker, done, 0.0001)
    assert sorted(call.number for call in failed) == sorted(deadly)
    assert sorted(call.number for call in answered) == sorted(set(range(2000)) - deadly)
    assert max(runs.values()) <= 3
