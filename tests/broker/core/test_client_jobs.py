"""How long the jobs of a client that is away are kept."""

import pytest

from nestor.protocol import operations
from nestor.protocol.spec import JobSpec, digest, pack_spec
from nestor.protocol.wire import pack
from support.simulation.clients import Connection

ENVIRONMENT = pack({})
SPEC = pack_spec(JobSpec(environment=digest(ENVIRONMENT), bound=True))


def submit(owner, program=b"forever"):
    jobs = [(0, [program], None, None)]
    owner.call(operations.submit(blobs=[ENVIRONMENT], specs=[SPEC], jobs=jobs))


@pytest.fixture
def cluster(simulated):
    return simulated(nodes=2, cores=1, lease_seconds=20)


@pytest.fixture
def owner(cluster):
    cluster.run(1)
    return Connection(cluster.root)


def state_after(cluster, seconds, job=1):
    cluster.run(seconds)
    return cluster.client.job(job).status().state


def test_a_job_ends_with_its_client(cluster, owner):
    submit(owner)
    assert state_after(cluster, 3600) == "running"
    owner.close()
    assert cluster.client.job(1).wait().reason == "its client has gone"


def test_a_second_break_gets_its_own_grace(cluster, owner):
    submit(owner)
    cluster.run(1)
    owner.interrupt(18, grace_seconds=20)
    assert state_after(cluster, 19) == "running"
    owner.interrupt(3600, grace_seconds=20)
    assert state_after(cluster, 19) == "running"
    assert state_after(cluster, 3) == "cancelled"


def test_a_job_that_is_stored_during_a_break_shares_its_grace(cluster, owner):
    submit(owner)
    owner.interrupt(3600, grace_seconds=20)
    assert state_after(cluster, 19) == "running"
    assert state_after(cluster, 3) == "cancelled"


def test_a_job_that_is_stored_after_its_client_has_gone_ends_at_once(cluster, owner):
    submit(owner)
    owner.close()
    assert state_after(cluster, 2) == "cancelled"


@pytest.mark.parametrize(("returns", "state"), [(True, "running"), (False, "cancelled")])
def test_a_new_leader_gives_the_client_a_lease_to_return(cluster, owner, returns, state):
    cluster.client.drain("n0")  # whose tasks end with the leader
    submit(owner)
    cluster.running(1)
    if not returns:
        cluster.root.connections.remove(owner)
    cluster.crash_leader()
    assert state_after(cluster, 19) == "running"
    assert state_after(cluster, 4) == state


def test_a_job_that_is_cut_off_does_not_start_over(cluster, owner):
    submit(owner)
    assert cluster.running(1).node == "n0"
    cluster.run(1)
    cluster.crash_leader()
    assert state_after(cluster, 5) == "cancelled"
    assert len(cluster.tasks(1)) == 1


def test_sweeps_cost_in_proportion_to_the_jobs(cluster):
    jobs, state, visited = cluster.root.leader.inside.client_jobs, cluster.root.leader.state, 0
    for job in range(1, 1001):
        visited += len(state.jobs) * jobs.sweep()
        state.jobs[job] = None
        jobs.bind(b"client", [job])
    assert 500 < visited < 2000
