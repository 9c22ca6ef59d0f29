"""What is asked again and again, or sent again after a break, costs little and applies once."""

import pytest

from nestor.api import DeniedError
from nestor.protocol import operations
from nestor.protocol.requests import Envelope
from nestor.protocol.wire import VERSION


def test_a_launcher_that_refuses_work_is_not_offered_it_in_a_loop(simulated):
    cluster = simulated()
    cluster.broker("n0").is_refusing = True
    job = cluster.client.submit(["true"])
    cluster.run(10)
    assert 2 <= cluster.world.seen["Launch"] <= 21
    cluster.broker("n0").is_refusing = False
    assert (job.wait().state, job.status().attempts) == ("completed", 1)


def test_a_child_that_can_never_grow_asks_rarely_and_records_that_once(simulated):
    cluster = simulated(cores=2)
    child = cluster.child(cluster.client.batch(["forever"], elastic="1:8"))
    child.submit(["forever"], array=8)
    cluster.run(10)
    before = cluster.world.seen["Requested"]
    cluster.run(3600)
    assert 30 < cluster.world.seen["Requested"] - before < 70
    for client in (cluster.client, child):
        assert [event.kind for event in client.events()].count("grow-denied") == 1


def test_a_grow_request_does_not_jump_the_queue_after_a_retry(simulated):
    cluster = simulated(cores=4)
    client, outcomes = cluster.client, [(3600, 0), (1, 1)]
    cluster.world.programs["second_time"] = lambda task: outcomes.pop()
    client.submit(["second_time"]).wait()
    growing, _ = client.submit(["forever"]), client.submit(["true"], tasks=4)
    client.retry(1)
    cluster.running(1)
    with pytest.raises(DeniedError, match="not granted in time"):
        client.grow(growing, tasks=1, timeout=1)


def test_news_of_a_fan_out_is_the_same_when_asked_again(simulated):
    cluster = simulated(cores=2)
    array = cluster.client.submit(["forever"], array=2, fan_out="1")
    cluster.running(f"{array}_2")
    leader, replies = cluster.root.leader, []
    (attempt,) = leader.state.attempts
    cluster.instance(2).supervisor.link.close()  # so that only this test asks
    cluster.run(1)

    def ask(number):
        arguments = {"attempt": attempt}
        envelope = Envelope(VERSION, b"child", number, 1, operations.loan_news.name, arguments)
        leader.serve(None, envelope, replies.append)
        cluster.run(1)

    cluster.client.cancel(f"{array}_2")
    for number in (1, 1, 2):
        ask(number)
    assert [[each[:2] for each in news.revoked] for news in replies] == [[(1, ((2, 2, 1),))]] * 2
