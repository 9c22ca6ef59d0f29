import msgpack
from hypothesis import given, strategies

from nestor.resources import division
from nestor.resources.allocation import Allocation
from nestor.resources.bitsets import bitset, lowest, members
from support.scheduling import Bench, flat, tree


def task_resources(bench, **asks):
    run = bench.start(**asks)
    tasks = division.task_resources(
        run.allocation, bench.dispatcher.graph, run.job.demand.shape, "n0"
    )
    return [([core.id for core in cores], [gpu.id for gpu in gpus]) for cores, gpus in tasks]


@given(strategies.sets(strategies.integers(0, 500)), strategies.integers(0, 40))
def test_bitsets_agree_with_sorted_lists(numbers, count):
    assert list(members(bitset(numbers))) == sorted(numbers)
    assert lowest(bitset(numbers), count) == bitset(sorted(numbers)[:count])


def test_allocations_add_subtract_and_survive_msgpack():
    bench = Bench(tree(cores=100, uplink=100, gpus=1, memory=10))
    a = bench.start(gpus_per_task=0.25, memory_per_task=2).allocation
    b = bench.start(tasks=150, io=(("", 50),), memory_per_node=1).allocation
    assert (a + b).totals() == {"core": 151, "gpu": 0.25, "memory": 4, "io": 50}
    assert (a + b) - b == a
    assert not a - a
    assert Allocation.unpack(msgpack.unpackb(msgpack.packb((a + b).pack()))) == a + b
    assert b.on(["n1"]).totals() == {"core": 51, "memory": 1}


def test_a_task_stays_in_one_numa_domain():
    bench = Bench(flat(cores=8, domains=2))
    bench.start(cores_per_task=2)
    assert task_resources(bench, cores_per_task=3) == [([4, 5, 6], [])]
    assert task_resources(bench, cores_per_task=3) == [([2, 3, 7], [])]


def test_cores_are_next_to_the_gpu():
    bench = Bench(flat(cores=8, gpus=2, domains=2))
    assert task_resources(bench, tasks=2, cores_per_task=2, gpus_per_task=1) == [
        ([0, 1], [0]),
        ([4, 5], [1]),
    ]


def test_the_gpu_is_next_to_free_cores():
    bench = Bench(flat(cores=8, gpus=2, domains=2))
    bench.start(cores_per_task=4)
    assert task_resources(bench, gpus_per_task=1) == [([4], [1])]


def test_fractions_share_a_gpu_and_never_span_two():
    bench = Bench(flat(gpus=2))
    assert [gpus for _, gpus in task_resources(bench, tasks=3, gpus_per_task=0.4)] == [
        [0],
        [0],
        [1],
    ]
    job = bench.submit(gpus_per_task=0.7)
    assert bench.schedule() == []
    assert "0.8 in fractions" in bench.reason(job)


def test_an_exclusive_job_divides_the_cores_and_shares_the_gpus():
    assert task_resources(Bench(flat(cores=5, gpus=2)), tasks=2, nodes=1, exclusive=True) == [
        ([0, 1, 2], [0, 1]),
        ([3, 4], [0, 1]),
    ]
