"""Batsim's JSON workloads: `jobs` that ask for `res` nodes and name one of the `profiles`.

A job or its profile may add `bb` (bytes of burst buffer a node) and `io` (bytes a second a node).
"""

from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming
from nestor.protocol.shape import Shape
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins import Demand
from nestor.simulator.machines import MachineChoice
from nestor.simulator.readers.builder import TraceBuilder
from nestor.simulator.readers.json_fields import Object, number
from nestor.simulator.readers.swf import NO_LIMIT
from nestor.simulator.trace import Trace, TraceJob

FLOPS_A_NODE = 1e9  # the speed belongs to Batsim's platform file, which a workload does not name
BURST_BUFFER = "bb"  # the pool
_DEEPEST_SEQUENCE = 16


def read_batsim(name: str, document: Any, choice: MachineChoice) -> Trace:
    if not (
        isinstance(document, dict)
        and isinstance(document.get("jobs"), list)
        and isinstance(document.get("profiles"), dict)
    ):
        raise RefusedError("is no Batsim workload; it needs a list `jobs` and an object `profiles`")
    machine = choice.for_size(None) or choice.for_size(_count(document, "nb_res"))
    if machine is None:
        raise RefusedError("gives no size; add `nb_res`, or give --cores or --machine")
    reader = _Reader(TraceBuilder(name, machine), document["profiles"], machine, choice)
    for position, entry in enumerate(document["jobs"], start=1):
        place = f"entry {position}"
        with naming(f"{place} of `jobs`"):
            if not isinstance(entry, dict):
                raise RefusedError("is not an object; correct it")
            reader.add(entry, str(entry.get("id", position)), place)
    return reader.builder.finish()


class _Reader:
    def __init__(
        self,
        builder: TraceBuilder,
        profiles: Object,
        machine: ResourceGraph,
        choice: MachineChoice,
    ) -> None:
        self.builder = builder
        self.profiles = profiles
        self.seconds: dict[str, float | None] = {}  # by profile
        self.whole_nodes = choice.graph is not None  # on a flat machine a core stands for a node
        self.has_filesystem = bool(machine.filesystems)
        self.has_buffers = BURST_BUFFER in machine.totals()
        self.buffers_on_nodes = any(BURST_BUFFER in node.pools for node in machine.nodes)

    def add(self, entry: Object, job_id: str, place: str) -> None:
        profile = str(entry.get("profile"))
        seconds = self._run_seconds(profile)
        nodes, submit = _count(entry, "res"), number(entry, "subtime")
        if not nodes:
            self.builder.skip("no size", place)
        elif submit is None:
            self.builder.skip("no submit time", place)
        elif seconds is None:
            kind = self.profiles[profile].get("type")
            self.builder.skip("no run time follows from its profile", f"{place}, type {kind!r:.30}")
        else:
            demand = Demand(
                self._shape(nodes, self.profiles[profile] | entry, place),
                number(entry, "walltime") or None,
                deadline=number(entry, "deadline"),
                user=str(entry.get("user", "")),
                program=str(entry.get("program", "")),
            )
            if demand.time_limit is None:
                self.builder.note(NO_LIMIT, place)
            job = TraceJob(job_id, submit, seconds, demand, str(entry.get("name", "")))
            self.builder.add(job, place)

    def _shape(self, nodes: int, asks: Object, place: str) -> Shape:
        shape = Shape(nodes, nodes, exclusive=True) if self.whole_nodes else Shape(nodes)
        if buffer := round(number(asks, "bb") or 0):
            if self.has_buffers:
                amount = buffer if self.buffers_on_nodes else buffer * nodes
                shape = shape._replace(pools=((BURST_BUFFER, amount),))
            else:
                self.builder.note("burst buffer ignored; give --resource bb=SIZE", place)
        if rate := round(number(asks, "io") or 0):
            if self.has_filesystem:
                shape = shape._replace(io=(("", rate * nodes),))
            else:
                self.builder.note("I/O rate ignored; give --io RATE or --machine", place)
        return shape

    def _run_seconds(self, name: str, depth: int = 0) -> float | None:
        if name not in self.seconds:
            if not isinstance(profile := self.profiles.get(name), dict):
                raise RefusedError(f"there is no profile {name!r:.60}; add it to `profiles`")
            if depth > _DEEPEST_SEQUENCE:
                raise RefusedError(f"the profile {name!r:.60} contains itself; correct its `seq`")
            self.seconds[name] = self._measure(profile, depth)
        return self.seconds[name]

    def _measure(self, profile: Object, depth: int) -> float | None:
        """How long a profile computes. Communication would need Batsim's model of the network."""
        match profile:
            case {"type": "delay"}:
                return number(profile, "delay")
            case {"type": "parallel_homogeneous" | "msg_par_hg"}:
                flops = number(profile, "cpu")
                return None if flops is None else flops / FLOPS_A_NODE
            case {"type": "parallel" | "msg_par", "cpu": list(by_node)}:
                each = (number({"cpu": flops}, "cpu") or 0 for flops in by_node)
                return max(each, default=0) / FLOPS_A_NODE
            case {"type": "composed", "seq": list(names)}:
                steps = [self._run_seconds(str(name), depth + 1) for name in names]
                if None not in steps:
                    return sum(filter(None, steps)) * (_count(profile, "repeat") or 1)
        return None


def _count(entry: Object, key: str) -> int | None:
    value = number(entry, key)
    if value is not None and value % 1:
        raise RefusedError(f"`{key}` is {value:g}; write a whole number")
    return int(value) if value else None
