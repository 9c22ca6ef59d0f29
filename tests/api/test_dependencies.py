from pathlib import Path

import pytest

from nestor.api import RefusedError


def states(client, *jobs):
    return [status.state for status in client.wait(*jobs)]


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
    assert {kind: states(client, *jobs) for kind, jobs in dependents.items()} == {
        "afterok": ["completed", "cancelled", "cancelled"],
        "afternotok": ["cancelled", "completed", "cancelled"],
        "afterany": ["completed", "completed", "completed"],
        "afterstart": ["completed", "completed", "cancelled"],
    }
    assert f"afterok:{bad}" in dependents["afterok"][1].status().reason


def test_afterstart_does_not_wait_for_the_end(client, gate):
    server = client.submit(gate.command)
    assert states(client, client.submit(["true"], dependency=f"afterstart:{server}")) == [
        "completed"
    ]
    assert server.status().state == "running"


def test_a_chain_of_afternotok_stops_at_the_first_success(client):
    chain = [client.submit(["false"], hold=True)]
    for program in ("true", "true", "true"):
        chain.append(client.submit([program], dependency=f"afternotok:{chain[-1]}"))
    client.release(chain[0])
    assert states(client, *chain) == ["failed", "completed", "cancelled", "cancelled"]


def test_a_waiting_job_names_what_it_waits_for(client):
    held = client.submit(["true"], hold=True)
    assert f"afterok:{held}" in client.submit(["true"], dependency=held).status().reason


def test_whole_arrays_and_single_elements(client):
    array = client.submit(["test", "{index}", "!=", "2"], array=3, hold=True)
    targets = (array, f"{array}_1", f"{array}_2", f"{array}_[1,3]")
    dependents = [client.submit(["true"], dependency=target) for target in targets]
    client.release(array)
    assert states(client, *dependents) == ["cancelled", "completed", "cancelled", "completed"]


def test_aftercorr_goes_element_by_element(client, gate):
    script = f"case {{index}} in 2) test -e mended;; 3) {gate.script};; esac"
    first = client.submit(["sh", "-c", script], array=3)
    second = client.submit(["true"], array=3, dependency=f"aftercorr:{first}")
    assert states(client, f"{second}_[1-2]") == ["completed", "cancelled"]
    assert f"aftercorr:{first}" in client.job(f"{second}_3").status().reason
    Path("mended").touch()
    client.retry(first)
    assert states(client, f"{second}_2") == ["completed"]
    gate.open()
    assert second.wait().counts["completed"] == 3


def test_dependents_await_the_last_attempt(client):
    flaky = client.submit(["sh", "-c", "test $NESTOR_ATTEMPT = 2"], retries=1)
    rescue = client.submit(["true"], dependency=f"afternotok:{flaky}")
    sequel = client.submit(["true"], dependency=flaky)
    assert states(client, flaky, rescue, sequel) == ["completed", "cancelled", "completed"]


def test_a_long_chain_is_cancelled_and_revived(client):
    head = client.submit(["test", "-e", "mended"], hold=True)
    links = client.submit_many({"command": ["true"], "dependency": n} for n in range(1, 101))
    client.release(head)
    assert links[-1].wait().state == "cancelled"
    Path("mended").touch()
    assert client.retry(head) == [head.id]
    assert links[-1].wait().state == "completed"


def test_one_job_waits_for_many(client):
    many = client.submit_many([["true"]] * 600)
    last = client.submit(["true"], dependency=many).wait()
    assert last.started_at >= max(status.ended_at for status in client.status(*many))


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
