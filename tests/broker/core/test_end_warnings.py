"""`--signal` for a job with no time limit of its own, which is warned before the instance ends."""

import math
from signal import SIGUSR1

import pytest


def warned_before(task, end):
    return [(round(end - at), number) for at, number in task.signals]


def test_an_element_that_stood_by_is_warned(simulated):
    cluster = simulated(cores=1, time_limit=600, stop_before=10)
    end = cluster.now + 590
    cluster.world.programs["work"] = lambda task: (math.inf if task.index == 30 else 0.02, 0)
    cluster.client.submit(["work"], array=60, signal="USR1@60s")
    task = cluster.running("1_30")
    cluster.await_end()
    assert task.stood_by
    assert warned_before(task, end) == [(60, SIGUSR1)]


def test_an_attempt_that_a_new_leader_adopts_is_warned(simulated):
    cluster = simulated(nodes=2, time_limit=600, stop_before=10)
    end = cluster.now + 590
    cluster.client.drain("n0")
    task = cluster.running(cluster.client.submit(["forever"], signal="USR1@60s"))
    cluster.crash_leader()
    cluster.await_end()
    assert warned_before(task, end) == [(60, SIGUSR1)]


@pytest.mark.parametrize("change", ["grow", "shrink"])
def test_the_warning_moves_with_the_end(simulated, change):
    cluster = simulated()
    child = cluster.child(cluster.client.batch(["forever"], time_limit="20m"))
    child.submit(["forever"], signal="USR1@60s")
    (task,) = cluster.run_until(cluster.tasks)
    getattr(child, change)(time_limit="5m")
    end = child.info()["end_time"] - 10
    cluster.run_until(lambda: not task.is_running)
    assert warned_before(task, end) == [(60, SIGUSR1)]


def test_attempts_that_have_ended_leave_no_timer(simulated):
    cluster = simulated(time_limit=3600)
    cluster.client.info()
    timers = cluster.root.leader.state.timers
    cluster.client.submit(["true"], array=300, signal="USR1@60s").wait()
    cluster.client.submit(["true"], begin="+30m").cancel()
    assert len(timers) == 1  # for the instance's end
