"""A trace and a choice of plugins go in; a result comes out."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

from nestor.scheduler_plugins import Placement, Predictor, Scheduler
from nestor.scheduler_plugins.registry import load
from nestor.simulator.engine import EXACT, Engine, Progress
from nestor.simulator.metrics import Metrics, measure
from nestor.simulator.outcome import Outcome
from nestor.simulator.trace import Trace
from nestor.simulator.workflows import WorkflowOrder, places


@dataclass(frozen=True)
class Result:
    scheduler: str
    placement: str
    predictor: str
    io_aware: bool
    preemptions: int
    trace: Trace = field(repr=False)
    outcomes: list[Outcome] = field(repr=False)  # in the order of the trace
    workflow_order: WorkflowOrder | None = None  # if the trace is a workflow

    @cached_property
    def metrics(self) -> Metrics:
        return measure(self.outcomes, self.trace.machine)

    def to_json(self) -> dict[str, Any]:
        return {
            "scheduler": self.scheduler,
            "placement": self.placement,
            "predictor": self.predictor,
            "io_aware": self.io_aware,
            **({"workflow_order": self.workflow_order} if self.workflow_order else {}),
            **asdict(self.metrics),
            "preemptions": self.preemptions,
            "skipped": self.trace.skipped.counts(),
            "notes": self.trace.notes.counts(),
        }


def simulate(
    trace: Trace,
    scheduler: str | Scheduler = "easy",
    *,
    placement: str | Placement = "pack",
    predictor: str | Predictor = "limit",
    io_aware: bool = True,
    workflow_order: WorkflowOrder = "critical-path",
    progress: Progress | None = None,
) -> Result:
    """Replay a trace. Plugins are specs or new objects, and the predictor may also be `exact`.

    Unless `io_aware`, jobs start whatever the bandwidth, and slow each other down.
    """
    engine = Engine(trace, scheduler, placement, predictor, io_aware, places(trace, workflow_order))
    outcomes = engine.run(progress)
    return Result(
        **engine.plugins,
        io_aware=io_aware,
        preemptions=engine.preemptions,
        trace=trace,
        outcomes=outcomes,
        workflow_order=workflow_order if trace.is_workflow else None,
    )


def check_plugins(
    schedulers: Iterable[str], placements: Iterable[str], predictors: Iterable[str]
) -> None:
    """Refuse a bad spec now, and not after the runs before it."""
    specs = {
        "scheduler": schedulers,
        "placement": placements,
        "predictor": [spec for spec in predictors if spec != EXACT],
    }
    for kind, listed in specs.items():
        for spec in listed:
            load(kind, spec)


def labels(results: Sequence[Result]) -> list[str]:
    """A name for each result: its scheduler, and whatever else sets it apart."""
    choices = [
        (
            each.placement,
            each.predictor,
            "I/O-aware" if each.io_aware else "I/O-ignorant",
            each.workflow_order or "",
        )
        for each in results
    ]
    varies = [len(set(column)) > 1 for column in zip(*choices, strict=True)]
    return [
        " ".join([result.scheduler, *compress(choice, varies)])
        for result, choice in zip(results, choices, strict=True)
    ]
