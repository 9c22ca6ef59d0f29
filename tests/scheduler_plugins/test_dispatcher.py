import tracemalloc
from random import Random

import msgpack
import pytest

from nestor.protocol.errors import RefusedError
from nestor.protocol.shape import Shape
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins.engine.dispatcher import Demand, Dispatcher, Preempt, Waiting
from support.scheduling import GIB, MB, Bench, flat, tree


@pytest.mark.parametrize(
    ("asks", "message"),
    [
        ({"tasks": 17}, "needs 17 cores, but the instance has 16"),
        ({"cores_per_task": 5}, "needs 5 cores on one node, but the most is 4"),
        ({"tasks": 5, "nodes": 5}, "needs 5 nodes, but the instance has 4"),
        ({"tasks": 5, "cores_per_task": 3}, "needs 5 tasks of 3 cores, but there is room for 4"),
        ({"tasks": 5, "gpus_per_task": 1}, "needs 5 GPUs, but the instance has 4"),
        ({"gpus_per_task": 2}, "needs 2 GPUs on one node, but the most is 1"),
        ({"gpus_per_task": 1.5}, "whole GPUs or a fraction of one"),
        ({"memory_per_node": 9 * GIB}, "of memory on one node, but the most is 8"),
        ({"pools": (("licence", 3),)}, "needs 3 of licence, but pool licence of top has 2"),
        ({"pools": (("license", 1),)}, "unknown pool license; pools here: licence, memory"),
        ({"io": (("", 101 * MB),)}, "of bandwidth, but edge leaf0 -> top has 100"),
        ({"io": (("home", 1),)}, "unknown file system home; known: pfs"),
        ({"requires": ("fast",)}, "requires the property fast, but no node has it"),
        ({"tasks": 1, "nodes": 2}, "cannot divide 1 tasks among 2 nodes"),
    ],
)
def test_a_refusal_names_the_resource(asks, message):
    dispatcher = Dispatcher(tree(uplink=100 * MB, licence=2, gpus=1, memory=8 * GIB))
    assert message in dispatcher.refusal(Shape(**asks))


def test_a_refusal_can_be_judged_on_another_graph():
    dispatcher = Dispatcher(ResourceGraph([]))
    assert "has none" in dispatcher.refusal(Shape())
    assert dispatcher.refusal(Shape(), flat()) is None


def test_jobs_start_by_place_however_they_come_and_go():
    random = Random(0)
    bench = Bench(flat(cores=400))
    jobs = [bench.submit(program=random.choice("ab"), count=0) for _ in range(400)]
    for job in jobs:
        job.place = random.choice([job.id, random.randrange(400) + 0.5])
    for job in random.choices(jobs, k=2000):
        bench.dispatcher.offer(job, random.choice([0, 1, 1, 1]))
    ready = sorted((job for job in jobs if job.count), key=lambda job: (job.place, job.id))
    assert bench.dispatcher.waiting == len(ready)
    assert bench.schedule() == ready


def test_a_waiting_job_costs_the_queue_little_memory():
    dispatcher, demand = Dispatcher(flat()), Demand(Shape())
    jobs = [Waiting(number, demand, 0) for number in range(10_000)]
    tracemalloc.start()
    for job in jobs:
        dispatcher.offer(job, 1)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 16 * len(jobs)


def test_a_run_is_handed_over_to_the_head():
    bench = Bench(flat(cores=1))
    run = bench.start(10)
    array, last = bench.submit(20, count=2), bench.submit(5)
    assert bench.dispatcher.head() is array
    bench.dispatcher.offer(array, 1)
    assert bench.dispatcher.hand_over(run, array, 7) is run
    assert (run.job, run.started_at, bench.dispatcher.waiting) == (array, 7, 2)
    assert bench.dispatcher.explain(last, 7).expected_start == 47


def test_an_adopted_run_keeps_its_cores():
    old = Bench(flat())
    old.start()
    allocation = old.start(tasks=2).allocation
    new = Bench(flat())
    run = new.dispatcher.adopt(Waiting(9, Demand(Shape(2), 50), 0), allocation, -20)
    new.running[run] = 30
    new.start(tasks=2)
    assert new.dispatcher.explain(new.submit(), 0).expected_start == 30


def test_the_horizon_holds_a_job_that_then_blocks_nobody():
    bench = Bench(flat(cores=2), scheduler="fcfs")
    dispatcher = bench.dispatcher
    dispatcher.horizon = 100
    bench.start(90)
    wide, small = bench.submit(60, tasks=2), bench.submit(10)
    assert bench.schedule() == []
    assert dispatcher.startable(0)
    bench.now = dispatcher.wake_at
    assert bench.schedule() == [small]
    assert "would pass the end of the instance" in bench.reason(wide)
    assert not dispatcher.startable(50)
    assert dispatcher.head() is None
    dispatcher.horizon = None
    assert dispatcher.head() is wide


def test_a_drained_node_takes_no_jobs_until_it_is_undrained():
    bench = Bench(flat(nodes=2, cores=2))
    dispatcher, run = bench.dispatcher, bench.start()
    dispatcher.drain("n0")
    wide, small = bench.submit(tasks=3), bench.submit(10, count=3)
    bench.end(run)
    assert bench.schedule() == [small, small]
    assert bench.reason(wide) == "needs 3 cores, but the instance has 2 (drained: n0)"
    assert dispatcher.refusal(wide.demand.shape) is None
    bench.run_until()
    assert not dispatcher.startable(bench.now)
    dispatcher.undrain("n0")
    assert bench.schedule() == [wide]
    with pytest.raises(RefusedError, match="no node n9"):
        dispatcher.drain("n9")


def test_usage_shows_pools_and_edges():
    bench = Bench(tree(uplink=100, licence=2, gpus=1))
    bench.start(gpus_per_task=0.5, io=(("", 30),), pools=(("licence", 1),))
    bench.dispatcher.drain("n3")
    usage = msgpack.unpackb(msgpack.packb(bench.dispatcher.usage()))
    assert usage["total"] == {"core": 16, "gpu": 4, "licence": 2, "io": 200}
    assert usage["free"] == {"core": 11, "gpu": 2.5, "licence": 1, "io": 170}
    assert usage["vertices"][0]["free"] == {"core": 3, "gpu": 0.5}
    assert {"from": "leaf0", "to": "top", "bandwidth": 100, "used": 30} in usage["edges"]


class TestPreemption:
    def test_one_victim_is_enough_and_is_named_once(self):
        bench = Bench(flat(cores=8))
        runs = [bench.start(tasks=tasks, preemptible=True) for tasks in (1, 1, 2, 4)]
        urgent = bench.submit(tasks=2, priority=1)
        bench.schedule()
        bench.submit()
        bench.schedule()
        assert bench.other_decisions == [Preempt([runs[2]], urgent)]
        assert bench.dispatcher.head() is None

    def test_what_victims_free_goes_to_the_job_they_died_for(self):
        bench = Bench(flat(), scheduler="fpfs")
        victims = [bench.start(tasks=2, preemptible=True) for _ in range(2)]
        bench.submit(count=10)
        urgent = bench.submit(tasks=3, priority=1)
        bench.schedule()
        bench.end(victims[0], finished=False)
        assert len(bench.schedule()) == 1  # the core that it will not need
        bench.end(victims[1], finished=False)
        assert bench.schedule() == [urgent]

    def test_an_array_evicts_for_each_element(self):
        bench = Bench(flat())
        bench.start(count=4, preemptible=True)
        bench.submit(count=3, priority=1)
        bench.schedule()
        assert len({run for each in bench.other_decisions for run in each.victims}) == 3

    def test_nobody_is_evicted_in_vain_or_by_an_equal(self):
        bench = Bench(flat())
        bench.start(tasks=2)
        bench.start(tasks=2, preemptible=True)
        bench.submit(tasks=2)
        bench.schedule()
        bench.submit(tasks=3, priority=1)
        bench.schedule()
        assert bench.other_decisions == []
