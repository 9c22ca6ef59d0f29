"""The plugin's side of Nestor, with real instances and plain commands for jobs."""

import pytest
from snakemake_executor_plugin_nestor.instance import Instance
from snakemake_interface_common.exceptions import ApiError

from nestor.api import connect
from support.nodes import follower
from support.waiting import wait_until


@pytest.fixture
def told():
    return []


@pytest.fixture
def open_instance(tmp_path, monkeypatch, told):
    monkeypatch.chdir(tmp_path)
    opened = []

    def open_instance(uri=None):
        opened.append(Instance(uri, tmp_path / "runs", cores=3, tell=told.append))
        return opened[-1]

    yield open_instance
    for instance in opened:
        instance.close()


def failure_of(instance, job):
    ((ended, failure),) = wait_until(lambda: list(instance.endings([job])))
    assert ended == job
    return failure


def test_each_way_to_end_is_explained(client, open_instance, gate):
    instance = open_instance()
    loud = instance.submit(["sh", "-c", "seq 300000; exit 3"], {})
    slow = instance.submit(gate.command, {"time_limit": 0.1})
    cancelled = instance.submit(gate.command, {})
    client.cancel(cancelled)

    message, log = failure_of(instance, loud)
    assert "exited with status 3" in message
    assert message.split()[-1] == "300000" and len(message.splitlines()) == 21
    assert log.read_text().split() == [str(n + 1) for n in range(300000)]
    assert "more `runtime`" in failure_of(instance, slow).message
    assert "cancelled by the user" in failure_of(instance, cancelled).message
    assert len(client.status(all=True)) == 3

    stopped = instance.submit(gate.command, {})
    client.stop()
    assert "was cancelled" in failure_of(instance, stopped).message
    assert client.counts()["jobs"]["pending"] == 0  # nothing comes back with `resume`
    with pytest.raises(ApiError, match="the instance has ended"):
        instance.submit(["true"], {})


def test_a_job_whose_node_is_lost_runs_again(nestor, open_instance, gate, told):
    with connect(nestor.start("--emulate", "--nodes", 2, "--cores", 1, "--lease", "1s")) as client:
        first, second = client.info()["nodes"]
        client.drain(first)
        instance = open_instance()
        job = instance.submit(gate.command, {})
        wait_until(lambda: client.job(job).status().state == "running")
        client.undrain(first)
        follower(second).kill()
        client.wait(job)
        gate.open()
        assert failure_of(instance, job) is None
        assert "runs again as job 2" in told[-1]
        assert client.job(2).status().nodes == [first]


def test_jobs_end_with_snakemake(client, open_instance, gate):
    instance = open_instance()
    job = instance.submit(gate.command, {})
    instance.close()
    assert client.job(job).wait().state == "cancelled"


def test_an_ended_instance_is_an_error_only_if_it_was_named(client, open_instance, told):
    client.stop()
    with pytest.raises(ApiError, match="has ended; resume it"):
        open_instance(client.uri)
    with pytest.raises(ApiError, match="there is no instance in"):
        open_instance("nowhere")
    instance = open_instance()
    assert told[0].startswith("Started")
    assert failure_of(instance, instance.submit(["true"], {"cores_per_task": 3})) is None
