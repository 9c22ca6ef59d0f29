"""A shape, translated once into the terms of one graph."""

from typing import NamedTuple

from nestor.protocol.shape import Shape
from nestor.resources.allocation import CORE, GPU, IO, MEMORY, WHOLE_GPU
from nestor.resources.bitsets import members
from nestor.resources.index import GraphIndex, Routes


class Flow(NamedTuple):
    """An amount that is split over a job's nodes by their tasks, and charged along their routes."""

    pool: str
    amount: int  # for the whole job
    routes: Routes
    checked: bool = True  # if not, it is charged but may overdraw


class Need:
    """What a job of some shape needs, and which nodes could provide it."""

    def __init__(self, index: GraphIndex, shape: Shape, io_aware: bool = True) -> None:
        self.index = index
        self.shape = shape
        self.tasks = max(shape.tasks, 1)
        self.cores_per_task = shape.cores_per_task if shape.tasks else 0
        self.tasks_per_node = shape.tasks_per_node or self.tasks
        self.gpu_share = round(shape.gpus_per_task * WHOLE_GPU)  # of each task
        self.memory_per_task = shape.memory_per_task
        self.nodes = index.all_nodes  # those that qualify, however busy they are
        self.flows: list[Flow] = []
        self.flaw: str | None = None  # why it could not run here, whatever the amounts
        self._check_counts()
        self._add_properties()
        self._add_pools()
        self._add_io(io_aware)
        self.uses_memory = bool(self.memory_per_task or shape.memory_per_node)
        if self.uses_memory:
            self._restrict(
                index.pool_routes(MEMORY).nodes, "needs memory, but no node declares any"
            )

        # Lower bounds, which turn most hopeless attempts away without a look at any node.
        self.cores = self.tasks * self.cores_per_task
        if shape.exclusive:
            self.cores = max(self.cores, (shape.nodes or 1) * index.smallest_size)
        self.gpus = (
            self.tasks * self.gpu_share + (shape.nodes or 1) * shape.gpus_per_node * WHOLE_GPU
        )
        self.bottlenecks = self._find_bottlenecks()

        self.only_cores = not (self.gpus or self.uses_memory or self.flows or shape.exclusive)
        unconstrained = self.cores_per_task == 1 and not shape.nodes and not shape.tasks_per_node
        # Whether any `cores` free cores will do, so that planning needs only their number.
        self.fluid = (
            self.only_cores
            and self.nodes == index.all_nodes
            and (unconstrained or len(index.nodes) == 1)
        )
        self.possible = False  # on an idle machine, drains counted; the ledger finds out
        self.failed_at = -1  # the ledger's count of releases when it last did not fit

    def confine(self, nodes: int) -> None:
        self.nodes &= nodes
        self.fluid = False

    def _restrict(self, nodes: int, flaw: str) -> None:
        if not nodes:
            self._reject(flaw)
        self.nodes &= nodes

    def _reject(self, flaw: str) -> None:
        self.flaw = self.flaw or flaw

    def _check_counts(self) -> None:
        shape = self.shape
        if not self.index.nodes:
            self._reject("needs a node, but the instance has none")
        if shape.gpus_per_task and not self.gpu_share:
            self._reject(f"needs {shape.gpus_per_task} GPUs a task; the least share is 0.001")
        if self.gpu_share > WHOLE_GPU and self.gpu_share % WHOLE_GPU:
            self._reject(
                f"needs {shape.gpus_per_task} GPUs a task; ask for whole GPUs or a fraction of one"
            )
        if shape.nodes and not shape.nodes <= self.tasks <= shape.nodes * self.tasks_per_node:
            limit = f" with at most {shape.tasks_per_node} on each" if shape.tasks_per_node else ""
            self._reject(f"cannot divide {self.tasks} tasks among {shape.nodes} nodes{limit}")

    def _add_properties(self) -> None:
        for name in self.shape.requires:
            if name.startswith("^"):
                lacking = self.index.all_nodes & ~self.index.with_property(name[1:])
                self._restrict(lacking, f"forbids the property {name[1:]}, but every node has it")
            else:
                having = self.index.with_property(name)
                self._restrict(having, f"requires the property {name}, but no node has it")

    def _add_pools(self) -> None:
        index = self.index
        for pool, amount in self.shape.pools:
            if pool in (CORE, GPU, IO):
                self._reject(f"names {pool} as a pool; ask for it with its own option")
            elif pool == MEMORY:
                self.memory_per_task += amount
            elif amount:
                known = ", ".join(sorted((index.node_pools | index.shared_pools) - {IO})) or "none"
                routes = index.pool_routes(pool)
                self._restrict(routes.nodes, f"needs the unknown pool {pool}; pools here: {known}")
                total = amount * self.tasks if pool in index.node_pools else amount
                self.flows.append(Flow(pool, total, routes))

    def _add_io(self, checked: bool) -> None:
        known = self.index.graph.filesystems
        for name, rate in self.shape.io:
            if not rate:
                continue
            if not known:
                self._reject(
                    "needs I/O bandwidth, but the instance knows no file system; "
                    "start it with --io or --machine"
                )
            elif not name and len(known) > 1:
                self._reject(
                    f"needs I/O bandwidth; name one of the file systems {', '.join(known)}"
                )
            elif name and name not in known:
                self._reject(f"needs the unknown file system {name}; known: {', '.join(known)}")
            else:
                routes = self.index.io_routes(name or known[0])
                self._restrict(routes.nodes, f"no node is connected to {name or known[0]}")
                self.flows.append(Flow(IO, rate, routes, checked))

    def _find_bottlenecks(self) -> list[tuple[int, int]]:
        """The accounts that bear a whole flow wherever the job runs, each with that amount."""
        if not self.flows or not self.nodes:
            return []
        node = next(members(self.nodes))
        return [
            (account, flow.amount)
            for flow in self.flows
            if flow.checked
            for account in flow.routes[node]
            if not self.nodes & ~self.index.nodes_behind(account)
        ]
