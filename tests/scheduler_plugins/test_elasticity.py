"""Growing and shrinking, from the side of the parent and of the child."""

import pytest

from nestor.protocol.shape import Shape
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins import Deny
from nestor.scheduler_plugins.engine.dispatcher import Denied, Dispatcher
from nestor.scheduler_plugins.schedulers.easy import Easy
from support.scheduling import Bench, flat, node, tree

NODE = {"nodes": 1, "exclusive": True}


def grow(bench, child, **asks):
    extra = bench.start(grows=child, **asks)
    del bench.running[extra]
    bench.dispatcher.merge(child, extra)
    return extra.allocation


def test_a_child_grows_by_cores_on_its_own_node_and_by_nodes_elsewhere():
    bench = Bench(flat(nodes=3))
    bench.start(cores_per_task=3)
    child = bench.start(cores_per_task=2)
    assert grow(bench, child, tasks=1).nodes == ("n1",)
    before = child.allocation
    extra = grow(bench, child, **NODE)
    assert (child.allocation.nodes, child.allocation.totals()) == (("n1", "n2"), {"core": 7})
    bench.dispatcher.resize(child, child.allocation - extra)
    assert (child.allocation, bench.dispatcher.idle_nodes()) == (before, ["n2"])


@pytest.mark.parametrize("coreless", [{"tasks": 0}, {"cores_per_task": 0}])
def test_a_child_grows_by_amounts_alone_on_a_full_machine(coreless):
    bench = Bench(tree(2, 1, uplink=100, licence=3, gpus=1, memory=10))
    child = bench.start(tasks=8)
    grow(bench, child, pools=(("licence", 2),), **coreless)
    grow(bench, child, gpus_per_task=1, **coreless)
    grow(bench, child, io=(("", 150),), memory_per_node=4, **coreless)
    assert child.allocation.totals() == {"core": 8, "licence": 2, "gpu": 1, "io": 150, "memory": 8}
    assert child.allocation.tasks_on("n0") == 4


@pytest.mark.parametrize("scheduler", ["easy", "fcfs", "fpfs", "greedy", "conservative", "bbsched"])
def test_a_grow_passes_the_head_only_if_that_does_not_delay_it(scheduler):
    bench = Bench(flat(cores=8), scheduler=scheduler)
    child = bench.start()
    bench.start(100, tasks=4)
    head = bench.submit(100, tasks=6)
    greedy, modest = bench.submit(grows=child, tasks=2), bench.submit(grows=child)
    assert bench.schedule() == [modest]
    assert bench.dispatcher.blocked() is head
    assert bench.starts(head, greedy) == [100, 200]


def test_whether_a_grow_could_ever_fit_depends_on_the_nodes_of_its_run():
    bench = Bench(ResourceGraph([node("plain"), node("rich", gpus=1)]))
    on_rich, on_plain = bench.start(cores_per_task=4, gpus_per_task=1), bench.start()
    asks = {"tasks": 0, "gpus_per_node": 1}
    requests = [bench.submit(grows=run, **asks) for run in (on_rich, on_plain)]
    assert [bench.dispatcher.could_ever_fit(request) for request in requests] == [True, False]


def test_a_scheduler_may_deny_a_grow():
    class Strict(Easy):
        def consent(self, request, view):
            return Deny("not today")

    bench = Bench(flat(), scheduler=Strict())
    request = bench.submit(grows=bench.start())
    assert (bench.schedule(), bench.dispatcher.waiting) == ([], 0)
    assert bench.other_decisions == [Denied(request, "not today")]


def test_more_time_moves_the_expected_start_of_others():
    bench = Bench(flat(cores=1))
    child, waiting = bench.start(10), bench.submit()
    assert bench.dispatcher.explain(waiting, 0).expected_start == 10
    bench.dispatcher.extend(child, 60)
    assert bench.dispatcher.explain(waiting, 0).expected_start == 60


def test_runs_outlive_a_lost_node_and_a_job_that_no_longer_fits_blocks_nobody():
    bench = Bench(flat(nodes=2), scheduler="fcfs")
    bench.start(tasks=3)
    spanning = bench.start(tasks=3)
    wide, small = bench.submit(tasks=8), bench.submit()
    assert bench.dispatcher.reshape(flat(nodes=1)) == [spanning]
    bench.end(spanning, finished=False)
    assert bench.schedule() == [small]
    assert bench.reason(wide) == "needs 8 cores, but the instance has 4"
    assert bench.dispatcher.blocked() is wide
    bench.dispatcher.reshape(flat(nodes=3))
    assert bench.schedule() == [wide]


def test_a_reduced_pool_is_overdrawn_until_its_holders_end():
    bench = Bench(tree(licence=4))
    bench.start()
    holder = bench.start(pools=(("licence", 3),))
    waiting = bench.submit(pools=(("licence", 1),))
    assert bench.dispatcher.reshape(tree(licence=2)) == [holder]
    assert bench.dispatcher.schedule(0) == []
    bench.end(holder)
    assert bench.schedule() == [waiting]


class TestSurplus:
    def test_idle_nodes_go_first_and_the_leader_never(self):
        bench = Bench(flat(nodes=3, gpus=1, memory=10))
        bench.start(avoid=["n0", "n1"])
        choose = bench.dispatcher.choose_surplus
        surplus = choose(Shape(**NODE), "n0")
        assert (surplus.nodes, surplus.totals()) == (("n1",), {"core": 4, "gpu": 1, "memory": 10})
        assert choose(Shape(2, 2, exclusive=True), "n0").nodes == ("n1", "n2")
        assert choose(Shape(2, 2, exclusive=True), "n0", idle_only=True) is None
        assert choose(Shape(3, 3, exclusive=True), "n0") is None

    def test_idle_cores_go_first_and_one_stays(self):
        bench = Bench(flat())
        dispatcher, runs = bench.dispatcher, [bench.start() for _ in range(4)]
        bench.end(runs[1])
        assert dispatcher.choose_surplus(Shape(1), "n0") == runs[1].allocation
        assert dispatcher.choose_surplus(Shape(4), "n0") is None
        surplus = dispatcher.choose_surplus(Shape(2), "n0")
        assert dispatcher.reshape(dispatcher.graph.without(surplus)) == [runs[3]]

    def test_parent_and_child_agree_on_what_is_left(self):
        parent = Bench(tree(2, 1, uplink=100, licence=3, gpus=2, memory=10))
        asks = {"io": (("", 60),), "pools": (("licence", 1),), "memory_per_node": 2}
        whole = {"io": (("", 160),), "pools": (("licence", 3),), "memory_per_node": 8}
        held = parent.start(tasks=8, gpus_per_node=2, **whole).allocation
        graph = parent.dispatcher.graph
        child = Dispatcher(graph.grant(held))
        surplus = child.choose_surplus(Shape(tasks=0, gpus_per_task=0.5, **asks), "n0")
        assert surplus.totals() == {"io": 60, "licence": 1, "gpu": 0.5, "memory": 4}
        assert child.graph.without(surplus) == graph.grant(held - surplus)
