"""Jobs that are instances: their limits, their ends, and the paths that lead to them."""

import signal

import pytest

from nestor.api import NoInstanceError, RefusedError
from support.simulation.asking import final_states, free, total
from support.simulation.clients import connect


def test_a_child_has_its_grant_and_its_own_queue_and_scheduler(client):
    job = client.batch(keep_alive=True, tasks=2, scheduler="sjf")
    child = job.child()
    assert child.submit(["true"], tasks=2).wait().state == "completed"
    with pytest.raises(RefusedError, match="2"):
        child.submit(["true"], tasks=3)
    assert (total(child), free(client)) == (2, 2)
    assert [each.info()["scheduler"] for each in (child, client)] == ["sjf", "easy"]
    assert len(client.status()) == 1
    child.stop()
    assert (job.wait().state, free(client)) == ("completed", 4)


def test_a_child_spans_nodes_and_stays_within_its_grant(simulated):
    client = simulated(nodes=5, cores=2).client
    job = client.batch(keep_alive=True, nodes=3)
    child = job.child()
    assert child.submit(["true"], nodes=3).wait().nodes == job.status().nodes
    with pytest.raises(RefusedError, match="never run"):
        child.submit(["true"], nodes=4)


@pytest.mark.parametrize(
    ("command_status", "options", "expected"),
    [(0, {}, 1), (0, {"ignore_failures": True}, 0), (6, {}, 6)],
)
def test_a_child_ends_as_a_root_would(cluster, client, command_status, options, expected):
    @cluster.program
    def script(command):
        return 10, command_status

    job = client.batch(["script"], **options)
    job.child().submit(["false"])
    assert job.wait().exit_status == expected


def test_alloc_lasts_until_its_command_and_its_jobs_have_ended(client):
    job = client.alloc(tasks=2)
    child = job.child()
    inner = child.submit(["sleep", 60])
    child.end_command(7)
    assert job.wait().exit_code == 7
    assert inner.status().state == "completed"


def test_cancelling_a_child_ends_everything_below(cluster, client):
    job = client.batch(keep_alive=True)
    deep = job.child().batch(keep_alive=True).child().submit(["forever"])
    cluster.run_until(cluster.running_tasks)
    job.cancel()
    assert (job.wait().state, deep.status().state) == ("cancelled", "cancelled")
    assert (cluster.running_tasks(), free(client)) == ([], 4)


def test_a_resumed_child_continues_its_work(cluster, client):
    def run_command():
        command = connect(cluster.instance(1), as_command=True)
        command.submit(["true"]).wait()
        command.submit(["sleep", 600])

    client.batch(["sleep", 60])
    run_command()
    cluster.run(1)
    client.stop()
    assert cluster.await_end().status == 75
    cluster.resume()
    run_command()
    assert final_states(cluster.client, 1, "1/1", "1/2") == ["completed"] * 3
    assert [task.id for task in cluster.tasks()] == ["1", "2", "2"]


@pytest.mark.parametrize("victim", ["leader", "supervisor"])
def test_a_child_survives_a_crash(cluster, client, victim):
    job = client.batch(["sleep", 10])
    job.child().submit(["sleep", 60])
    cluster.run(1)
    supervisor = cluster.instance(job).supervisor
    supervisor.crash_leader() if victim == "leader" else supervisor.task.crash()
    assert final_states(client, job) == final_states(client, f"{job}/1") == ["completed"]
    assert len(cluster.tasks()) == 2


def test_a_signal_goes_only_to_the_childs_first_node(simulated):
    cluster = simulated(nodes=2)
    job = cluster.client.batch(keep_alive=True, nodes=2)
    job.child().submit(["true"], nodes=2).wait()
    job.signal("USR1")
    cluster.run(1)
    parts = [task for node in ("n0", "n1") for task in cluster.broker(node).tasks.values()]
    assert [[number for _, number in part.signals] for part in parts] == [[signal.SIGUSR1], []]


def test_as_completed_spans_instances(client):
    outer = client.batch(keep_alive=True)
    ids = [f"{outer}/{outer.child().submit(['true'], hold=True)}", client.submit(["true"]).id]
    ended = client.as_completed(ids)
    assert next(ended).id == ids[1]
    assert client.release(ids[0]) == [ids[0]]
    assert [status.id for status in ended] == [ids[0]]


def test_a_child_that_never_started(client):
    job = client.batch(["true"], hold=True)
    job.cancel()
    with pytest.raises(NoInstanceError, match="never started"):
        job.child()
