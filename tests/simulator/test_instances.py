"""The simulator beside real instances."""

from itertools import pairwise

import pytest

from nestor.api import start
from nestor.simulator import After, read_trace, simulate
from nestor.simulator.readers.builder import TraceBuilder
from support.scheduling import flat
from support.traces import job, replay
from support.waiting import Gate

HOUR = 3600
# Cores, limit and run time. The limits dwarf both clocks, so only the order of the ends matters.
WORKLOAD = [
    (4, 1 * HOUR, 1),
    (2, 8 * HOUR, 16),
    (4, 2 * HOUR, 2),
    (1, 20 * HOUR, 32),
    (1, 5 * HOUR, 4),
    (1, 3 * HOUR, 8),
    (3, 6 * HOUR, 64),
    (1, 7 * HOUR, 0.5),
]


@pytest.mark.parametrize("scheduler", ["easy", "sjf"])
def test_an_instance_starts_the_same_jobs_after_each_end(scheduler, tmp_path, wait_until):
    jobs = [
        job(number, 0, seconds, limit, tasks=1, cores_per_task=cores, program="sh")
        for number, (cores, limit, seconds) in enumerate(WORKLOAD, start=1)
    ]
    outcomes = replay(flat(), jobs, scheduler).outcomes
    assert outcomes != sorted(outcomes, key=lambda each: each.started_at)
    gates = {each.id: Gate(tmp_path / each.id) for each in jobs}

    with start(cores=4, scheduler=scheduler, state_dir=tmp_path / "state") as client:
        for gate, (cores, limit, _) in zip(gates.values(), WORKLOAD, strict=True):
            client.submit(gate.command, cores_per_task=cores, time_limit=limit)
        for ending in sorted(outcomes, key=lambda each: each.ended_at):
            expected = {e.job.id for e in outcomes if e.started_at < ending.ended_at <= e.ended_at}
            wait_until(lambda ids=expected: {s.id for s in client.status(state="running")} == ids)
            gates[ending.job.id].open()
            client.wait(ending.job.id)

    recorded = read_trace(tmp_path / "state")
    assert [(e.id, e.demand) for e in recorded.jobs] == [(e.id, e.demand) for e in jobs]


def test_a_state_directory_keeps_arrays_dependencies_and_pools(tmp_path):
    options = {"cores": 4, "resources": {"licence": 2}, "io": "1MB/s", "ignore_failures": True}
    with start(state_dir=tmp_path / "state", **options) as client:
        array = client.submit(["true"], array="3-7:2%1", name="<first>", resources={"licence": 1})
        client.submit(["false"], dependency=f"afterok:{array.id}", retries=1, io="1MB/s")
        client.submit(["true"], hold=True).cancel()

    trace = read_trace(tmp_path / "state")
    assert [(each.id, each.name, each.after) for each in trace.jobs] == [
        *((f"1_{index}", "<first>", ()) for index in (3, 5, 7)),
        ("2", "false", (After("1"),)),
    ]
    assert trace.remarks() == [
        "skipped 1 job: ended without running (job 3)",
        "1 job: only the last attempt is replayed (job 2)",
    ]
    outcomes = simulate(trace, "adaptive").outcomes
    assert all(a.ended_at <= b.started_at for a, b in pairwise(outcomes))

    larger = read_trace(tmp_path / "state", cores=9, resources={"licence": 5}, io="3MB/s")
    totals = larger.machine.totals()
    assert (totals["core"], totals["licence"], totals["io"]) == (9, 5, 3 * 10**6)


def test_a_live_instance_may_change_while_it_is_read(client, monkeypatch):
    first = client.submit(["true"], name="first")
    held = client.submit_many([["true", str(n) * 100] for n in range(1500)], hold=True)
    last = client.submit(["true"], name="last", array="1-3", dependency=f"afterok:{first.id}")
    client.wait(last)
    client.cancel(*held)
    add = TraceBuilder.add

    def add_and_purge(*arguments):
        add(*arguments)
        client.purge(state="cancelled")  # which moves the database's pages, and shortens it

    with monkeypatch.context() as patch:
        patch.setattr(TraceBuilder, "add", add_and_purge)
        assert [each.name for each in read_trace(client.uri).jobs] == ["first", *["last"] * 3]

    client.purge(first)
    live = read_trace(client.uri)
    assert live.remarks() == ["skipped 1,501 jobs: purged"]
    assert len(simulate(live).outcomes) == 3
    client.stop()
    assert read_trace(client.uri) == live
