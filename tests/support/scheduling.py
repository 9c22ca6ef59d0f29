"""Small machines, and a bench that drives a dispatcher in simulated time and audits it."""

from collections import Counter
from itertools import count
from math import inf

from nestor.protocol.shape import Shape
from nestor.resources.allocation import Account
from nestor.resources.graph import Core, Edge, Gpu, ResourceGraph, Vertex
from nestor.scheduler_plugins.engine.dispatcher import Demand, Dispatcher, Running, Waiting

MB = 10**6
GIB = 2**30


def node(name, cores=4, gpus=0, domains=1, properties=(), **pools):
    return Vertex(
        name,
        "node",
        pools,
        frozenset(properties),
        tuple(Core(i, (i,), i * domains // cores) for i in range(cores)),
        tuple(Gpu(i, str(i), numa=i * domains // gpus) for i in range(gpus)),
    )


def flat(nodes=1, cores=4, **more):
    return ResourceGraph(node(f"n{i}", cores, **more) for i in range(nodes))


def tree(leaves=2, nodes=2, cores=4, uplink=None, licence=None, **more):
    """Nodes n0… under the switches leaf0…, which lead through `top` to the file system `pfs`."""
    pools = {} if licence is None else {"licence": licence}
    vertices = [node(f"n{i}", cores, **more) for i in range(leaves * nodes)]
    vertices += [Vertex(f"leaf{i}", "switch") for i in range(leaves)]
    vertices += [Vertex("top", "switch", pools), Vertex("pfs", "filesystem")]
    edges = [Edge(f"n{i}", f"leaf{i // nodes}") for i in range(leaves * nodes)]
    edges += [Edge(f"leaf{i}", "top", uplink) for i in range(leaves)]
    return ResourceGraph(vertices, [*edges, Edge("top", "pfs")])


class Bench:
    """Jobs run for `seconds`, by default their time limit. Every pass is audited."""

    def __init__(self, graph, **options):
        self.dispatcher = Dispatcher(graph, **options)
        self.now = 0.0
        self.ids = count(1)
        self.seconds = {}
        self.running = {}  # each with its end
        self.runs = {}  # the latest of each job
        self.other_decisions = []

    def submit(self, limit=None, seconds=None, count=1, grows=None, avoid=(), **asks):
        demand = {key: asks.pop(key) for key in list(asks) if key in Demand._fields}
        demand.setdefault("shape", Shape(**asks))
        job = Waiting(next(self.ids), Demand(time_limit=limit, **demand), self.now)
        job.grows, job.avoid = grows, frozenset(avoid)
        self.seconds[job] = seconds or limit or inf
        self.dispatcher.offer(job, count)
        return job

    def start(self, *args, **kwargs):
        """Submit a job that must start at once, and return its run."""
        job = self.submit(*args, **kwargs)
        assert job in self.schedule(), self.reason(job)
        return self.runs[job]

    def schedule(self):
        """Run a pass, and return the jobs that started."""
        started = []
        for decision in self.dispatcher.schedule(self.now):
            if isinstance(decision, Running):
                self.running[decision] = self.now + self.seconds[decision.job]
                self.runs[decision.job] = decision
                started.append(decision.job)
            else:
                self.other_decisions.append(decision)
        audit(self.dispatcher.graph, [run.allocation for run in self.running])
        return started

    def end(self, *runs, finished=True):
        for run in runs:
            del self.running[run]
            self.dispatcher.release(run, self.now, finished=finished)

    def run_until(self, time=inf):
        self.schedule()
        while (soonest := min(self.running.values(), default=inf)) <= time and soonest != inf:
            self.now = soonest
            self.end(*[run for run, end in self.running.items() if end == soonest])
            self.schedule()
        if time != inf:
            self.now = time

    def starts(self, *jobs):
        """Run everything to its end, and return when these jobs started."""
        self.run_until()
        return [self.runs[job].started_at for job in jobs]

    def reason(self, job):
        return self.dispatcher.explain(job, self.now).reason


def audit(graph, allocations):
    """Fail if the allocations overlap or overdraw, judging by the graph and not by the ledger."""
    cores, gpus, charges = Counter(), Counter(), Counter()
    for allocation in allocations:
        charges.update(allocation.charges)
        for name, part in allocation.parts.items():
            assert not cores[name] & part.cores, f"cores of {name} are held twice"
            cores[name] |= part.cores
            gpus.update({(name, gpu): share for gpu, share in part.gpus})
    for vertex in graph.vertices.values():
        for gpu in vertex.gpus:
            assert gpus[vertex.name, gpu.id] <= gpu.thousandths
        for pool, capacity in vertex.pools.items():
            assert charges[Account(vertex.name, pool)] <= capacity, (vertex.name, pool)
    for edge in graph.edges:
        if edge.bandwidth is not None:
            assert charges[Account(edge.source, target=edge.target)] <= edge.bandwidth, edge
