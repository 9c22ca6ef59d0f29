from nestor.resources.graph import ResourceGraph
from support.scheduling import Bench, flat, node, tree


def tasks_by_node(run):
    return {name: run.allocation.tasks_on(name) for name in run.allocation.nodes}


def test_pack_fills_a_used_node_before_a_smaller_idle_one():
    bench = Bench(ResourceGraph([node("small", 2), node("large", 8)]))
    bench.start(cores_per_task=3)
    assert tasks_by_node(bench.start()) == {"large": 1}
    assert tasks_by_node(bench.start(tasks=5)) == {"small": 1, "large": 4}


def test_spread_takes_turns_over_switches_and_then_nodes():
    assert Bench(tree(), placement="spread").start(tasks=2).allocation.nodes == ("n0", "n2")
    run = Bench(tree(), placement="spread").start(tasks=8)
    assert tasks_by_node(run) == {"n0": 2, "n1": 2, "n2": 2, "n3": 2}


def test_topology_keeps_a_job_on_one_node_or_under_one_leaf():
    bench = Bench(tree(), placement="topology")
    bench.start(tasks=3)
    assert bench.start(tasks=6).allocation.nodes == ("n2", "n3")
    assert bench.start(tasks=4).allocation.nodes == ("n1",)


def test_topology_avoids_uplinks_that_another_job_uses():
    bench = Bench(tree(leaves=4, nodes=4, cores=1), placement="topology")
    assert bench.start(tasks=5).allocation.nodes == ("n0", "n1", "n2", "n3", "n4")
    bench.dispatcher.drain("n8")
    bench.dispatcher.drain("n12")
    assert not {"n5", "n6", "n7"} & set(bench.start(tasks=5).allocation.nodes)


def test_balanced_keeps_cpu_jobs_off_gpu_nodes_and_pairs_opposites():
    bench = Bench(ResourceGraph([node("gpu", gpus=2), node("cpu")]), placement="balanced")
    assert bench.start(tasks=4).allocation.nodes == ("cpu",)
    bench = Bench(flat(nodes=2, cores=8, memory=80), placement="balanced")
    hungry = bench.start(memory_per_task=60)
    assert (
        bench.start(cores_per_task=6, memory_per_task=10).allocation.nodes
        == hungry.allocation.nodes
    )


def test_reliable_saves_the_sound_nodes_for_wide_and_long_jobs():
    bench = Bench(flat(nodes=3), placement="reliable")
    for name in "n0", "n0", "n1":
        bench.dispatcher.note_failure(name)
    assert bench.start(60).allocation.nodes == ("n0",)
    assert bench.start(7200).allocation.nodes == ("n2",)
    assert tasks_by_node(bench.start(60, tasks=5)) == {"n1": 2, "n2": 3}


def test_a_retry_avoids_a_node_unless_only_that_has_room():
    bench = Bench(flat(nodes=2, cores=1))
    assert bench.start(avoid=["n0"]).allocation.nodes == ("n1",)
    assert bench.start(avoid=["n0"]).allocation.nodes == ("n0",)
