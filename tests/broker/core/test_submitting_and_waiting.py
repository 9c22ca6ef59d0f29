"""Many jobs at once, and what a client then learns of them."""

import pytest

from nestor.api import PartlySubmittedError
from nestor.api._submit.submitting import JOBS_A_MESSAGE


def test_a_huge_array_is_one_record(client):
    job = client.submit(["true"], array=1_000_000, hold=True)
    client.cancel(f"{job}_[10-19]")
    (status,) = client.status()
    assert (status.counts["pending"], status.counts["cancelled"]) == (999_990, 10)
    assert client.counts()["elements"] == status.counts
    assert [s.state for s in client.status(f"{job}_[9-10]")] == ["pending", "cancelled"]
    assert len(client.status(job, state="cancelled", expand=True)) == 10


def test_submit_many_keeps_order_and_own_options(client):
    count = 2 * JOBS_A_MESSAGE + 100
    entries = ({"command": ["echo", n], "name": f"n{n}", "priority": n % 2} for n in range(count))
    jobs = client.submit_many(entries, hold=True)
    found = client.status(*jobs)
    assert [(s.name, s.priority) for s in found] == [(f"n{n}", n % 2) for n in range(count)]
    assert [int(job.id) for job in jobs] == list(range(1, count + 1))
    assert len(client.status()) == 1000
    assert len(client.status(all=True)) == client.counts()["jobs"]["pending"] == count
    assert [s.name for s in client.status(name="n7?")] == [f"n{n}" for n in range(70, 80)]


def test_submit_many_says_what_was_accepted_before_a_refusal(client):
    entries = [["true"]] * JOBS_A_MESSAGE + [{"command": ["true"], "tasks": 99}]
    with pytest.raises(PartlySubmittedError, match="never run") as caught:
        client.submit_many(entries, hold=True)
    assert caught.value.jobs == [status.id for status in client.status(all=True)]


def test_the_default_status_keeps_the_latest_finished(client):
    jobs = client.submit_many([["true"]] * 15, tasks=4)
    assert client.wait_all()
    assert [status.id for status in client.status()] == [job.id for job in jobs[-10:]]


def test_events_are_followed_to_the_jobs_end(client):
    job = client.submit(["true"], hold=True)
    events = client.events(job, follow=True)
    assert next(events).kind == "submitted"
    client.release(job)
    assert [event.kind for event in events] == ["released", "started", "completed"]


def test_as_completed_yields_jobs_as_they_end(client):
    slow, quick = client.submit(["sleep", 60]), client.submit(["true"])
    array = client.submit(["true"], array=3, hold=True)
    ended = client.as_completed([slow, quick, f"{array}_2"])
    assert next(ended).id == quick.id
    client.cancel(f"{array}_[1-2]")
    assert next(ended).id == f"{array}_2"
    assert [status.id for status in ended] == [slow.id]
