import pytest

from nestor.resources.graph import Edge, ResourceGraph
from nestor.simulator import read_trace, simulate
from support.scheduling import tree
from support.traces import EXAMPLE, EXAMPLE_MACHINE, job, replay, starts


def machine(uplink, file_system=None):
    """Two leaves of two one-core nodes, which jobs take in order."""
    graph = tree(cores=1, uplink=uplink)
    return ResourceGraph(
        graph.vertices.values(), [*graph.edges[:-1], Edge("top", "pfs", file_system)]
    )


def writers(*rates, seconds=60):
    return [job(n, 0, seconds, io=(("", rate),) if rate else ()) for n, rate in enumerate(rates)]


def ends(graph, jobs):
    return [outcome.ended_at for outcome in replay(graph, jobs, io_aware=False).outcomes]


def test_an_aware_job_waits_where_ignorant_ones_block_each_other():
    aware = replay(machine(None, 100), writers(100, 100))
    ignorant = replay(machine(None, 100), writers(100, 100), io_aware=False)
    assert (starts(aware), aware.metrics.blocked_share) == ([0, 60], 0)
    assert (starts(ignorant), ignorant.metrics.blocked_share) == ([0, 0], 0.5)
    assert ignorant.metrics.utilization_by_pool["io"] == 1


def test_a_small_stream_gets_all_it_asks_and_a_large_one_speeds_up_after_it():
    # 80 of 100 for a minute leaves 12 seconds of work. The last job writes nothing.
    assert ends(machine(100), writers(20, 100, 100, 0)) == pytest.approx([60, 72, 60, 60])


def test_what_a_full_switch_holds_back_is_left_to_others_at_the_file_system():
    # The first two get 30 each of their leaf's 60, which leaves the third 40 of the 100.
    assert ends(machine(60, 100), writers(60, 60, 60)) == pytest.approx([120, 120, 90])


def test_a_job_is_as_slow_as_its_worst_served_node():
    wide = job(1, 0, 60, tasks=3, io=(("", 150),))
    assert ends(machine(100), [wide, *writers(100)]) == pytest.approx([60, 90])
    assert ends(machine(60), [wide._replace(id="2")]) == pytest.approx([100])


def test_a_blocked_job_is_not_ended_at_its_limit():
    jobs = [job(number, 0, 60, 60, io=(("", 100),)) for number in (1, 2)]
    assert ends(machine(100), jobs) == [120, 120]


def test_the_example_blocks_only_when_ignorant():
    trace = read_trace(EXAMPLE, machine=EXAMPLE_MACHINE)
    aware, ignorant = (simulate(trace, io_aware=each).metrics for each in (True, False))
    assert aware.efficiency == 1 > 0.8 > ignorant.efficiency
    assert ignorant.utilization_by_pool["io"] <= 1
