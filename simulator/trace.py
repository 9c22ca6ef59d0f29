"""A workload as the simulator takes it, whichever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins import Demand

EXAMPLES = 3  # places that a remark names


class After(NamedTuple):
    """A job waits until the job or array with this id has wholly ended, or first `started`."""

    id: str
    started: bool = False


class TraceJob(NamedTuple):
    """A job, or one element of an array. Plugins see its demand, and never its run time."""

    id: str
    submitted_at: float
    run_seconds: float  # with all the bandwidth that it asks for
    demand: Demand
    name: str = ""
    array: str = ""
    after: tuple[After, ...] = ()
    begin: float | None = None  # it may not start earlier


@dataclass
class Remark:
    """How many jobs something applies to, and where the first few are."""

    count: int = 0
    places: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return ", ".join(self.places) + (", ..." if self.count > len(self.places) else "")


class Remarks(dict[str, Remark]):
    """Remarks by cause."""

    def add(self, cause: str, place: str | None, count: int = 1) -> None:
        remark = self.setdefault(cause, Remark())
        remark.count += count
        if place is not None and len(remark.places) < EXAMPLES:
            remark.places.append(place)

    def counts(self) -> dict[str, int]:
        return {cause: remark.count for cause, remark in self.items()}


@dataclass
class Trace:
    """Jobs in order of arrival, each of which fits the machine."""

    name: str
    machine: ResourceGraph
    jobs: list[TraceJob]
    max_running: Mapping[str, int] = field(default_factory=dict)  # by array
    skipped: Remarks = field(default_factory=Remarks)  # jobs that are left out
    notes: Remarks = field(default_factory=Remarks)  # jobs that are in, with a caveat
    is_workflow: bool = False  # its jobs were submitted as one graph

    def remarks(self) -> list[str]:
        """A line for each way in which the simulation departs from the file."""
        return [
            f"{verb}{remark.count:,} {'job' if remark.count == 1 else 'jobs'}: {cause}"
            + (f" ({remark})" if remark.places else "")
            for verb, remarks in (("skipped ", self.skipped), ("", self.notes))
            for cause, remark in remarks.items()
        ]
