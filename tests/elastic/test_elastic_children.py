"""Children that change size by themselves, and the parent's reclaim."""

import pytest

from nestor.api import RefusedError
from nestor.api.elastic import at_minimum
from support.simulation.asking import event_kinds
from support.waiting import wait_until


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


def test_it_grows_with_its_queue_and_gives_way_to_its_parent(emulate, gate):
    root = emulate(2)
    job = root.batch(keep_alive=True, nodes=1, elastic="1:2")
    array = job.child().submit(gate.command, array=2)
    wait_until(lambda: array.status().counts["running"] == 2)
    assert root.submit(["true"], nodes=1).wait().state == "completed"
    assert "recalled" in event_kinds(root, job)
    gate.open()
    assert (array.wait().state, job.status().attempts) == ("completed", 1)


def test_a_child_says_why_it_ends_with_a_job_that_it_could_not_grow_for(client):
    job = client.batch(["nestor", "submit", "-n6", "true"], elastic="1:9")
    assert job.wait().state == "failed"
    assert b"cannot run here" in job.stderr()
