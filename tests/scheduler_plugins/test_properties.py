"""Seeded random graphs and workloads. NESTOR_TEST_SEEDS=1000 runs more of them."""

import os
from collections import Counter
from random import Random

import pytest

from nestor.protocol.shape import Shape
from nestor.resources.allocation import Account, Allocation
from nestor.resources.division import task_resources
from nestor.resources.graph import Edge, ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import Preempt
from nestor.scheduler_plugins.registry import BUILT_IN
from support.scheduling import Bench, node

SEEDS = int(os.environ.get("NESTOR_TEST_SEEDS", 6))
PLUGINS = [(kind, name) for kind, names in BUILT_IN.items() for name in names]


def random_graph(random):
    vertices = [
        Vertex("top", "switch", {"licence": random.randint(1, 4)}),
        Vertex("home", "filesystem"),
        Vertex("scratch", "filesystem"),
    ]
    edges = [Edge("top", "home", 300), Edge("top", "scratch", random.choice([None, 500]))]
    for rack in range(random.randint(1, 3)):
        vertices += [Vertex(f"leaf{rack}", "switch"), Vertex(f"rack{rack}", "rack", {"power": 90})]
        edges.append(Edge(f"leaf{rack}", "top", random.choice([None, 200, 400])))
        for name in (f"n{rack}{i}" for i in range(random.randint(1, 3))):
            cores, gpus = random.choice([2, 4, 8]), random.choice([0, 0, 2, 4])
            properties = random.choice([(), ("big",)])
            domains = random.choice([1, 2])
            vertices.append(node(name, cores, gpus, domains, properties, memory=100, disk=10))
            edges += [
                Edge(name, f"leaf{rack}", random.choice([None, 150])),
                Edge(name, f"rack{rack}"),
            ]
    return ResourceGraph(vertices, edges)


def random_shape(random):
    tasks = random.choice([1, 1, 2, 3, 5, 8])
    extras = {
        "nodes": random.randint(1, min(tasks, 3)),
        "tasks_per_node": random.randint(1, 3),
        "cores_per_task": random.randint(2, 4),
        "gpus_per_task": random.choice([0.25, 0.6, 1, 2]),
        "gpus_per_node": 1,
        "memory_per_task": random.choice([10, 40]),
        "memory_per_node": random.choice([20, 70]),
        "io": tuple((name, random.randint(1, 250)) for name in ("home", "scratch"))[
            : random.randint(1, 2)
        ],
        "pools": (random.choice([("licence", 1), ("power", 61), ("disk", 4)]),),
        "exclusive": True,
        "requires": (random.choice(["big", "^big"]),),
    }
    return Shape(tasks, **dict(random.sample(list(extras.items()), random.randint(0, 3))))


def possible_shape(random, bench):
    while bench.dispatcher.refusal(shape := random_shape(random)):
        pass
    return shape


def check_satisfies(graph, shape, allocation):
    tasks = {name: allocation.tasks_on(name) for name in allocation.nodes}
    assert sum(tasks.values()) == shape.tasks
    assert max(tasks.values()) <= (shape.tasks_per_node or shape.tasks)
    if shape.nodes:
        assert len(tasks) == shape.nodes
        assert max(tasks.values()) - min(tasks.values()) <= 1
    owed = Counter()
    for name, count in tasks.items():
        vertex = graph.vertices[name]
        for wanted in shape.requires:
            assert (wanted.lstrip("^") in vertex.properties) != wanted.startswith("^")
        own = task_resources(allocation, graph, shape, name)
        cores = [core for cores, _ in own for core in cores]
        expected = len(vertex.cores) if shape.exclusive else count * shape.cores_per_task
        assert len(cores) == len(set(cores)) == expected
        for _, gpus in own:
            wanted = shape.gpus_per_task + shape.gpus_per_node
            assert sum(gpu.thousandths for gpu in gpus) >= round(wanted * 1000)
        owed[Account(name, "memory")] = shape.memory_per_node + count * shape.memory_per_task
        owed[Account(name, "disk")] = dict(shape.pools).get("disk", 0) * count
        for filesystem, rate in shape.io:
            for edge in graph.path(name, filesystem):
                if edge.bandwidth is not None:
                    share = rate // shape.tasks * count
                    owed[Account(edge.source, target=edge.target)] += share
    for account, amount in owed.items():
        assert allocation.charges.get(account, 0) >= amount, account
    totals = allocation.totals()
    assert totals.get("io", 0) == sum(rate for _, rate in shape.io)
    for pool in "licence", "power":
        assert totals.get(pool, 0) == dict(shape.pools).get(pool, 0)
    assert Allocation.unpack(allocation.pack()) == allocation


@pytest.mark.parametrize(("kind", "name"), PLUGINS)
def test_nothing_is_overdrawn_and_everything_comes_back(kind, name):
    for seed in range(SEEDS):
        random = Random(f"{name} {seed}")
        graph = random_graph(random)
        bench = Bench(graph, **{kind: "bbsched:generations=20" if name == "bbsched" else name})
        dispatcher, names = bench.dispatcher, [vertex.name for vertex in graph.nodes]
        idle = dispatcher.usage()
        jobs = []
        for _ in range(50):
            limit = random.choice([None, 10, 30, 100])
            job = bench.submit(
                limit,
                random.uniform(1, limit or 50),
                count=random.choice([1, 1, 3]),
                shape=possible_shape(random, bench),
                priority=random.choice([0, 0, 0, 1]),
                preemptible=random.random() < 0.3,
                deadline=random.choice([None, bench.now + 40]),
                avoid=random.sample(names, random.choice([0, 0, 1])),
            )
            jobs.append(job)
            drained = set(dispatcher.drained)
            for started in bench.schedule():
                assert not drained & set(bench.runs[started].allocation.nodes)
            disturb(random, bench, jobs, names)
            bench.run_until(bench.now + random.expovariate(0.2))
        for drained in names:
            dispatcher.undrain(drained)
        bench.run_until()
        for job, run in bench.runs.items():
            check_satisfies(graph, job.demand.shape, run.allocation)
        assert (seed, dispatcher.waiting, dispatcher.faults) == (seed, 0, [])
        assert dispatcher.usage() == idle
        whole = bench.start(tasks=int(graph.totals()["core"]))
        assert graph.without(whole.allocation).nodes == []


def disturb(random, bench, jobs, names):
    dispatcher = bench.dispatcher
    while bench.other_decisions:
        decision = bench.other_decisions.pop()
        assert isinstance(decision, Preempt)
        for victim in decision.victims:
            assert victim.job.demand.preemptible
            assert victim.job.demand.priority < decision.by.demand.priority
            if victim in bench.running:
                bench.running[victim] = min(bench.running[victim], bench.now + 2)
    job = random.choice(jobs)
    match random.randrange(12):
        case 0:
            dispatcher.drain(random.choice(names))
        case 1 | 2:
            dispatcher.undrain(random.choice(names))
        case 3:
            dispatcher.offer(job, random.randrange(3))
        case 4:
            assert dispatcher.reshape(ResourceGraph.unpack(dispatcher.graph.pack())) == []
        case 5:
            dispatcher.note_failure(random.choice(names))
        case 6 if job.count:
            assert bench.reason(job)


@pytest.mark.parametrize("placement", BUILT_IN["placement"])
@pytest.mark.parametrize("scheduler", ["easy", "conservative"])
def test_backfilling_never_delays_the_head(scheduler, placement):
    passed = 0
    for seed in range(SEEDS):
        random = Random(f"{placement} {seed}")
        bench = Bench(random_graph(random), scheduler=scheduler, placement=placement)
        jobs, promised = [], {}
        for _ in range(60):
            limit = random.choice([10, 30, 100])
            seconds = random.choice([limit, random.uniform(1, limit)])
            bench.schedule()
            if head := next((job for job in jobs if job.count), None):
                promised.setdefault(head, bench.dispatcher.explain(head, bench.now).expected_start)
            jobs.append(bench.submit(limit, seconds, shape=possible_shape(random, bench)))
            passed += bool(head and bench.schedule())
            bench.run_until(bench.now + random.expovariate(0.15))
        for job, start in zip(promised, bench.starts(*promised), strict=True):
            assert start <= promised[job], (seed, job.demand)
    assert passed


def test_a_stream_of_jobs_without_limits_starves_nobody():
    for seed in range(3 * SEEDS):
        random = Random(seed)
        bench = Bench(random_graph(random))
        for _ in range(10):
            bench.submit(seconds=random.uniform(1, 10), shape=possible_shape(random, bench))
        head = bench.submit(seconds=1, shape=possible_shape(random, bench))
        for _ in range(4):
            shape = possible_shape(random, bench)
            bench.submit(seconds=random.uniform(3, 10), count=10**6, shape=shape)
        while head.count and bench.now < 300:
            bench.run_until(bench.now + 10)
        assert not head.count, seed


def test_a_child_has_exactly_its_grant():
    for seed in range(10 * SEEDS):
        random = Random(seed)
        parent = Bench(random_graph(random))
        shape = possible_shape(random, parent)
        allocation = parent.start(shape=shape).allocation
        granted = parent.dispatcher.graph.grant(allocation)
        totals = {pool: amount for pool, amount in granted.totals().items() if amount}
        assert totals == allocation.totals(), seed
        child = Bench(granted)
        for _ in range(10):
            child.submit(shape=random_shape(random))
        child.schedule()
        held = sum((run.allocation for run in child.running), Allocation())
        assert not held - allocation
