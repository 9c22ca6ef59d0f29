"""When an instance ends by itself, and with what exit status."""

import pytest


@pytest.mark.parametrize(
    ("program", "command_status", "settings", "expected"),
    [
        ("true", 0, {}, 0),
        ("false", 0, {}, 1),
        ("false", 0, {"ignore_failures": True}, 0),
        ("true", 6, {}, 6),
        ("false", 6, {}, 6),
    ],
)
def test_the_commands_status_goes_before_that_of_its_jobs(
    simulated, program, command_status, settings, expected
):
    cluster = simulated(**settings)
    job = cluster.client.submit([program], begin="+1h")
    assert cluster.finish(command_status).status == expected
    assert job.status().attempts == 1


def test_a_job_that_nobody_will_release_is_named(cluster, client):
    client.submit(["true"], hold=True)
    end = cluster.finish()
    assert (end.status, "1 job cannot run here (job 1: held" in end.message) == (1, True)


def test_an_instance_that_runs_out_of_time_can_be_resumed(simulated):
    cluster = simulated(cores=1, time_limit=3 * 3600, stop_before=60)
    began = cluster.now
    cluster.client.submit(["sleep", 2 * 3600], array=2)
    end = cluster.finish()
    assert (end.status, "1 job unfinished" in end.message) == (75, True)
    assert cluster.now - began == pytest.approx(3 * 3600 - 60, abs=3)
    cluster.resume(keep_alive=False, remote_command=False)
    assert cluster.await_end().status == 0
    assert [task.index for task in cluster.tasks()] == [1, 2, 2]
