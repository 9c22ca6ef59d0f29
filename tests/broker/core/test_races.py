"""Things that happen while a commit or a reply is on its way."""

import pytest

from nestor.protocol import operations
from nestor.protocol.leader_channel import Stop
from nestor.protocol.shape import Shape
from nestor.protocol.spec import JobSpec, digest, pack_spec
from nestor.protocol.states import WORK_LEFT
from nestor.protocol.wire import pack
from support.simulation.clients import Connection


@pytest.mark.parametrize("seed", range(8))
def test_an_element_that_is_cancelled_on_its_way_to_a_child_does_not_run_on(simulated, seed):
    cluster = simulated(cores=2, seed=seed)
    cluster.client.submit(["forever"], array=2, fan_out="1")
    (fan_out,) = cluster.root.leader.inside.lender.fan_outs.values()
    cluster.run_until(lambda: any(loans.lent for loans in fan_out.loans.values()))
    assert cluster.client.cancel("1_1") == ["1_1"]
    cluster.run(30)
    assert [task.id for task in cluster.tasks() if task.is_running] == ["1_2"]


def test_a_stop_does_not_wait_for_a_child_whose_grant_cannot_be_saved(simulated):
    cluster = simulated()
    cluster.client.batch(["forever"], begin=cluster.now + 10)
    cluster.root.disk_is_full = True
    cluster.run(20)
    assert cluster.root.leader.state.attempts
    cluster.root.supervisor.terminate()
    assert cluster.await_end().status == WORK_LEFT


def test_a_wait_for_an_element_ends_only_with_its_commit(simulated):
    cluster, replies = simulated(), []
    cluster.client.submit(["forever"], array=2)
    task = cluster.running("1_1")
    cluster.root.disk_is_full = True
    task.exit()
    cluster.run(1)
    for timeout in (5, None):
        Connection(cluster.root).call(
            operations.wait(jobs=["1_1"], timeout=timeout), replies.append
        )
    cluster.run(60)
    assert replies == [False]
    cluster.root.disk_is_full = False
    cluster.run(2)
    assert replies == [False, True]


@pytest.mark.parametrize("break_seconds", [0.021, 0.03, 0.05, 1])
def test_a_grow_request_outlasts_a_break_in_contact(simulated, break_seconds):
    cluster, replies = simulated(cores=2), []
    user = Connection(cluster.instance(cluster.client.batch(["forever"])))
    blocker = cluster.running(cluster.client.submit(["forever"]))
    user.call(operations.grow(shape=Shape(1)), replies.append)
    cluster.run(1)
    user.interrupt(break_seconds, grace_seconds=20)
    cluster.run(5)
    blocker.exit()
    cluster.run(5)
    assert replies == [None]


def test_a_client_s_job_that_is_stored_during_a_stop_is_not_left_for_a_resume(simulated):
    cluster, environment = simulated(), pack({})
    spec = pack_spec(JobSpec(environment=digest(environment), bound=True))
    cluster.client.counts()
    jobs = [(0, [b"forever"], None, None)]
    Connection(cluster.root).call(operations.submit(blobs=[environment], specs=[spec], jobs=jobs))
    leader = cluster.root.leader
    cluster.run_until(lambda: leader.state.transactions)
    leader.post(Stop("it got SIGTERM", by_signal=True))
    assert "unfinished" not in cluster.await_end().message
    assert cluster.client.job(1).status().state == "cancelled"


def test_a_child_whose_first_node_is_gone_stays_so_for_every_later_leader(simulated):
    cluster = simulated(nodes=2)
    job = cluster.client.batch(["forever"], nodes=2)
    cluster.instance(job)
    cluster.crash_leader()  # which takes the child's supervisor with it, but not its follower
    cluster.run_until(lambda: (leader := cluster.root.leader) and leader.state.is_open)
    cluster.broker("n1").down.is_cut = True  # so that the order to kill the follower is lost
    cluster.run(0.5)
    cluster.crash_leader()
    cluster.run(10)
    assert job.status().attempts == 2
