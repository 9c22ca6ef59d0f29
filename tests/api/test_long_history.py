"""Answers that are worked out in steps or from totals equal those that a plain reading gives."""

from nestor.broker.core.requests.control import JOBS_A_COMMIT
from nestor.storage.jobs import queries


def test_an_array_counts_its_attempts_through_retries_and_cancellations(client, gate, wait_until):
    script = f"[ {{index}} != 1 ] || exit 1; [ {{index}} -lt 4 ] || {gate.script}"
    array = client.submit(["sh", "-c", script], array="1-9", max_running=2)

    def check(expected):
        assert sum(each.attempts for each in client.status(array, expand=True)) == expected
        assert array.status().attempts == expected

    wait_until(lambda: client.job(f"{array}_5").status().state == "running")
    check(5)
    client.cancel(f"{array}_[5-9]")
    gate.open()
    array.wait()
    check(5)
    client.retry(f"{array}_[1-6]", state="failed,cancelled")
    array.wait()
    check(8)


def test_the_events_of_an_element_are_found_on_any_page(client, monkeypatch):
    client.submit(["true"], array=20).wait()
    live = list(client.events("1_17"))
    assert [event.kind for event in live] == ["submitted", "started", "completed", "completed"]
    client.stop()
    monkeypatch.setattr(queries, "SIFTED_EVENTS", 3)
    assert list(client.events("1_17")) == live


def test_control_reaches_more_jobs_than_one_commit_takes(client):
    client.drain(client.info()["nodes"])
    ids = [job.id for job in client.submit_many([["true"]] * (JOBS_A_COMMIT + 1), name="b")]
    assert client.hold(name="[!b]") == []
    assert client.hold(name="[!a]") == ids
    assert client.update(state="pending", priority=3) == ids
    assert client.job(ids[-1]).status().priority == 3
    assert client.cancel(state="running") == []
    assert client.cancel(all=True) == ids
    assert client.counts()["jobs"]["cancelled"] == len(ids)
