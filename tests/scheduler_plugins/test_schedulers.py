import gzip
from heapq import heappop, heappush
from math import inf
from random import Random

import pytest

from nestor.protocol.shape import Shape
from nestor.resources.machine import read_machine
from nestor.scheduler_plugins.engine.dispatcher import Demand, Dispatcher, Waiting
from nestor.scheduler_plugins.schedulers.pareto import pareto_set
from support.data import REPOSITORY, data_file
from support.scheduling import MB, Bench, flat, tree


def blocked(scheduler, **options):
    """Four cores, two of them busy until 100, and a head that needs three."""
    bench = Bench(flat(), scheduler=scheduler, **options)
    bench.start(100, tasks=2)
    return bench, bench.submit(100, tasks=3)


def test_fcfs_lets_nothing_pass():
    bench, head = blocked("fcfs")
    short = bench.submit(1)
    assert bench.schedule() == []
    assert bench.dispatcher.explain(short, 0) == (f"behind job {head.id}", 100)


def test_priority_comes_before_arrival():
    bench = Bench(flat(cores=1))
    jobs = [bench.submit(10, priority=priority) for priority in (0, 2, 1, 2)]
    assert bench.starts(*jobs) == [30, 0, 20, 10]


def test_sjf_and_edf_sort_the_queue():
    for scheduler, starts in ("sjf", [30, 0, 10]), ("edf", [0, 50, 30]):
        bench = Bench(flat(cores=1), scheduler=scheduler)
        jobs = [bench.submit(30, deadline=5), bench.submit(10), bench.submit(20, deadline=9)]
        assert bench.starts(*jobs) == starts


def test_easy_backfills_what_ends_in_time_or_uses_only_extra_cores():
    bench, head = blocked("easy")
    too_long, long, second_long = bench.submit(101, tasks=2), bench.submit(500), bench.submit(500)
    short = bench.submit(100)
    assert bench.schedule() == [long, short]
    assert bench.starts(head, too_long, second_long) == [100, 200, 200]


def test_easy_moves_a_reservation_rather_than_refuse_a_job():
    bench = Bench(flat(nodes=3, cores=2, memory=10))
    for _ in range(3):
        bench.start(100, memory_per_node=10)
    head = bench.submit(100, nodes=2, tasks=2, exclusive=True)
    first, second = bench.submit(500), bench.submit(500)
    assert bench.schedule() == [first]
    assert bench.starts(head, second) == [100, 100]


@pytest.mark.parametrize(("scheduler", "start"), [("easy", 0), ("conservative", 300)])
def test_conservative_protects_every_job(scheduler, start):
    bench, _ = blocked(scheduler)
    bench.submit(100, tasks=4)
    assert bench.starts(bench.submit(500)) == [start]


def test_fpfs_counts_jumps_and_greedy_takes_the_largest():
    bench, head = blocked("fpfs:max_jumps=3")
    small = bench.submit(1, count=10)
    bench.run_until(50)
    assert (small.count, head.count) == (7, 1)
    bench, _ = blocked("greedy")
    bench.submit(1)
    large = bench.submit(1, tasks=2)
    assert bench.schedule() == [large]


@pytest.mark.parametrize(("scheduler", "passes"), [("easy", 0), ("fattened", 1), ("deviation", 1)])
def test_slack_lets_a_slightly_longer_job_pass(scheduler, passes):
    bench = Bench(flat(), scheduler=scheduler)
    bench.submit(100, seconds=40, count=2, tasks=4)  # a mean wait of 20; 60 under the limit
    bench.run_until()
    bench.start(100, tasks=2)
    bench.submit(100, tasks=4)
    bench.submit(161)
    bench.submit(120)
    assert [job.demand.time_limit for job in bench.schedule()] == [120] * passes


def test_bbsched_fills_every_resource_and_then_forces_the_job_it_passed():
    bench = Bench(tree(1, 1, licence=4), scheduler="bbsched:max_passes=2")
    lopsided = bench.submit(10, tasks=1, pools=(("licence", 4),))
    for _ in range(8):
        bench.submit(10, tasks=2, pools=(("licence", 2),))
    assert lopsided not in bench.schedule()
    assert bench.starts(lopsided) == [20]


def test_the_genetic_search_comes_close_to_the_best_selection():
    random = Random(1)
    asks = [(random.randint(1, 30), random.randint(1, 30)) for _ in range(20)]
    front = pareto_set(asks, (100, 100), 500, random)
    assert all(max(use) <= 100 for use in front.values())
    assert max(map(sum, front.values())) >= 190


@pytest.mark.parametrize("scheduler", ["easy", "conservative"])
class TestWithoutTimeLimits:
    def test_a_job_waiting_for_a_gpu_idles_only_the_cores_it_needs(self, scheduler):
        bench = Bench(flat(cores=8, gpus=1), scheduler=scheduler)
        bench.start()
        holder = bench.start(gpus_per_task=1)
        urgent = bench.submit(gpus_per_task=1, cores_per_task=3, priority=1)
        bench.submit(count=100)
        assert len(bench.schedule()) == 4
        bench.end(holder)
        assert bench.schedule() == [urgent]

    def test_a_job_waiting_for_bandwidth_idles_no_cores(self, scheduler):
        bench = Bench(tree(1, 2, uplink=100), scheduler=scheduler)
        bench.start(io=(("", 80),))
        bench.submit(io=(("", 80),), count=50)
        bench.submit(count=100)
        assert len(bench.schedule()) == 7

    def test_small_jobs_leave_a_wide_one_its_nodes_and_use_the_others(self, scheduler):
        bench = Bench(flat(nodes=3, cores=2), scheduler=scheduler)
        runs = [bench.start() for _ in range(6)]
        wide = bench.submit(nodes=2, tasks=2, exclusive=True)
        small = bench.submit(count=100)
        bench.end(runs[0], runs[5])
        assert bench.schedule() == [small]
        assert bench.runs[small].allocation.nodes == ("n2",)
        bench.end(*runs[1:4])
        assert bench.schedule() == [wide]


@pytest.mark.parametrize("io_aware", [True, False])
def test_two_switches(io_aware):
    graph = read_machine(REPOSITORY / "examples/machines/two-switches.toml")
    dispatcher = Dispatcher(graph, io_aware=io_aware)
    rates = enumerate([64, 128, 192, 192])
    jobs = [Waiting(i, Demand(Shape(io=(("", rate * MB),)), 60), 0) for i, rate in rates]
    for job in jobs:
        dispatcher.offer(job, 1)
    assert [run.job for run in dispatcher.schedule(0)] == jobs[: 3 if io_aware else 4]
    if io_aware:
        reason, start = dispatcher.explain(jobs[3], 0)
        assert "edge switch1 -> pfs" in reason
        assert start == 60


def test_easy_reproduces_the_published_wait_on_kth():
    with gzip.open(data_file("traces/KTH-SP2-sc15.swf.gz"), "rt") as lines:
        rows = [line.split() for line in lines if not line.startswith(";")]
    arrivals = [(int(r[1]), min(int(r[3]), int(r[8])), int(r[7])) for r in reversed(rows)]
    dispatcher = Dispatcher(flat(cores=100))
    ends, waited = [], 0
    while arrivals or ends:
        now = min(arrivals[-1][0] if arrivals else inf, ends[0][0] if ends else inf)
        while ends and ends[0][0] == now:
            dispatcher.release(heappop(ends)[-1], now)
        while arrivals and arrivals[-1][0] == now:
            _, seconds, tasks = arrivals.pop()
            demand = Demand(Shape(tasks), max(seconds, 0.001))
            dispatcher.offer(Waiting(len(rows) - len(arrivals), demand, now), 1)
        for run in dispatcher.schedule(now):
            waited += now - run.job.submitted_at
            heappush(ends, (now + int(run.job.demand.time_limit), run.job.id, run))
    assert round(waited / len(rows)) == 6328
