"""Children that change size by themselves, and the parent's recall."""

import os
import signal
from contextlib import suppress

import pytest

from nestor.api import RefusedError
from nestor.api.elastic import at_minimum
from support.waiting import wait_until


def cores(client):
    return client.resources()["total"]["core"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"elastic": "2:8"}, {"tasks": 2}),
        ({"elastic": (2, 8), "nodes": 1}, {"nodes": 2}),
        ({"elastic": "2:8", "nodes": 3, "tasks": 12}, {"nodes": 2, "tasks": 8}),
    ],
)
def test_a_child_starts_at_its_minimum_in_its_own_unit(options, expected):
    assert at_minimum(options) == (expected, 8)


@pytest.mark.parametrize("text", ["4", "0:2", "3:2", "a:b", "1:2:3", "-1:2", ""])
def test_a_range_is_two_counts_in_order(text):
    with pytest.raises(RefusedError, match="MIN:MAX"):
        at_minimum({"elastic": text})


def test_it_grows_with_its_queue_is_recalled_and_shrinks_when_idle(emulate, gate):
    root = emulate(4)
    job = root.batch(keep_alive=True, nodes=1, elastic="1:3")
    child = job.child()
    with pytest.raises(RefusedError, match="never run here"):
        child.submit(["true"], nodes=4)
    array = child.submit(gate.command, array=6)
    wait_until(lambda: array.status().counts["running"] == 3)
    assert root.resources()["free"]["core"] == 1

    assert root.submit(["true"], nodes=3).wait().state == "completed"
    assert "recalled" in [event.kind for event in root.events(job)]
    wait_until(lambda: array.status().counts["running"] == 3)
    gate.open()
    assert array.wait().state == "completed"
    wait_until(lambda: root.resources()["free"]["core"] == 3)
    assert (cores(child), job.status().attempts) == (1, 1)


def test_it_grows_for_one_wide_job_and_ends_if_that_can_never_be(client):
    fits = client.batch(["nestor", "submit", "-n3", "true"], elastic="1:9")
    assert fits.wait().state == "completed"
    too_wide = client.batch(["nestor", "submit", "-n6", "true"], elastic="1:9")
    assert too_wide.wait().state == "failed"
    assert b"cannot run here" in too_wide.stderr()


def test_an_elastic_grandchild_draws_on_an_elastic_child(client):
    middle = client.batch(keep_alive=True, elastic="1:4").child()
    leaf = middle.batch(["nestor", "submit", "-n3", "true"], elastic="1:3")
    assert leaf.wait().state == "completed"
    wait_until(lambda: cores(middle) == 1)


def test_a_child_that_ignores_a_recall_is_ended_and_resumes(emulate, gate):
    root = emulate(1, "--lease", "3s", "--grace", "0s", cores=2)
    job = root.batch(keep_alive=True, elastic="1:2")
    child = job.child()
    array = child.submit(gate.command, array=2)
    wait_until(lambda: array.status().counts["running"] == 2)
    leader = child.info()["pid"]
    os.kill(leader, signal.SIGSTOP)
    try:
        assert root.submit(["true"]).wait().state == "completed"
    finally:
        with suppress(ProcessLookupError):
            os.kill(leader, signal.SIGCONT)
    assert "it did not answer a recall in time" in [event.detail for event in root.events(job)]
    gate.open()
    wait_until(lambda: job.status().attempts == 2 and job.child().live)
    assert root.job(f"{job}/{array}").wait().state == "completed"
