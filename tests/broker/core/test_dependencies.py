"""Jobs that wait for other jobs."""

import pytest

from nestor.api import RefusedError
from support.simulation.asking import final_states


@pytest.mark.parametrize("has_ended", [False, True])
def test_each_kind_against_each_outcome(client, has_ended):
    good, bad, cancelled = client.submit_many([["true"], ["false"], ["true"]], hold=True)

    def let_them_end():
        cancelled.cancel()
        client.release(good, bad)
        client.wait(good, bad, cancelled)

    if has_ended:
        let_them_end()
    dependents = {
        kind: [client.submit(["true"], dependency=f"{kind}:{t}") for t in (good, bad, cancelled)]
        for kind in ("afterok", "afternotok", "afterany", "afterstart")
    }
    if not has_ended:
        let_them_end()
    assert {kind: final_states(client, *jobs) for kind, jobs in dependents.items()} == {
        "afterok": ["completed", "cancelled", "cancelled"],
        "afternotok": ["cancelled", "completed", "cancelled"],
        "afterany": ["completed", "completed", "completed"],
        "afterstart": ["completed", "completed", "cancelled"],
    }
    assert f"afterok:{bad}" in dependents["afterok"][1].status().reason


def test_afterstart_does_not_wait_for_the_end(client):
    server = client.submit(["forever"])
    assert client.submit(["true"], dependency=f"afterstart:{server}").wait().state == "completed"
    assert server.status().state == "running"


def test_a_job_waits_for_the_last_of_several_conditions(client):
    held, finished = client.submit(["true"], hold=True), client.submit(["true"])
    running = client.submit(["forever"])
    finished.wait()
    needs = f"afterany:{held},afterok:{finished},afterstart:{running}"
    job = client.submit(["true"], dependency=needs)
    assert job.status().reason == f"waiting for dependency afterany:{held}"
    held.cancel()
    assert job.wait().state == "completed"


def test_a_chain_of_afternotok_stops_at_the_first_success(client):
    chain = [client.submit(["false"], hold=True)]
    for _ in range(3):
        chain.append(client.submit(["true"], dependency=f"afternotok:{chain[-1]}"))
    client.release(chain[0])
    assert final_states(client, *chain) == ["failed", "completed", "cancelled", "cancelled"]


def test_a_waiting_job_names_what_it_waits_for(client):
    held = client.submit(["true"], hold=True)
    assert f"afterok:{held}" in client.submit(["true"], dependency=held).status().reason


def test_whole_arrays_and_single_elements(client):
    array = client.submit(["differ", "{index}", 2], array=3, hold=True)
    targets = (array, f"{array}_1", f"{array}_2", f"{array}_[1,3]")
    dependents = [client.submit(["true"], dependency=target) for target in targets]
    client.release(array)
    ends = final_states(client, *dependents)
    assert ends == ["cancelled", "completed", "cancelled", "completed"]


def test_aftercorr_goes_element_by_element(cluster, client):
    @cluster.program
    def step(task):
        return 3600 if task.index == 3 else 1, int((task.index, task.attempt) == (2, 1))

    first = client.submit(["step"], array=3)
    second = client.submit(["true"], array=3, dependency=f"aftercorr:{first}")
    assert final_states(client, f"{second}_[1-2]") == ["completed", "cancelled"]
    assert f"aftercorr:{first}" in client.job(f"{second}_3").status().reason
    client.retry(first)
    assert final_states(client, f"{second}_2") == ["completed"]
    assert client.job(f"{first}_3").status().state == "running"
    assert second.wait().counts["completed"] == 3


def test_dependents_await_the_last_attempt(client):
    flaky = client.submit(["flaky"], retries=1)
    rescue = client.submit(["true"], dependency=f"afternotok:{flaky}")
    sequel = client.submit(["true"], dependency=flaky)
    assert final_states(client, flaky, rescue, sequel) == ["completed", "cancelled", "completed"]


def test_a_long_chain_is_cancelled_and_revived(client):
    head = client.submit(["flaky"], hold=True)
    links = client.submit_many({"command": ["true"], "dependency": n} for n in range(1, 101))
    client.release(head)
    assert links[-1].wait().state == "cancelled"
    assert client.retry(head) == [head.id]
    assert links[-1].wait().state == "completed"


def test_one_job_waits_for_many(client):
    many = client.submit_many([["true"]] * 600)
    last = client.submit(["true"], dependency=many).wait()
    assert last.started_at >= max(status.ended_at for status in client.status(*many))


def test_a_dependent_outlasts_two_restarts_of_the_leader(cluster, client):
    first = client.submit(["true"])
    second = client.submit(["sleep", 60], dependency=first)
    third = client.submit(["true"], dependency=second)
    for attempts in (1, 2):
        cluster.running(second)
        assert second.status().attempts == attempts
        cluster.restart_leader()
    assert third.status().state == "pending"
    assert third.wait().state == "completed"
    assert [task.id for task in cluster.tasks()] == ["1", "2", "2", "2", "3"]
    assert client.submit(["true"]).id == "4"


def test_impossible_dependencies_are_refused(client):
    plain, array = client.submit(["true"]), client.submit(["true"], array=2)
    for options in (
        {"dependency": 99},
        {"dependency": f"{array}_3"},
        {"dependency": f"{plain}_1"},
        {"dependency": f"aftercorr:{array}"},
        {"dependency": f"aftercorr:{plain}", "array": 2},
        {"dependency": f"aftercorr:{array}", "array": 3},
    ):
        with pytest.raises(RefusedError):
            client.submit(["true"], **options)
    assert len(client.status()) == 2
