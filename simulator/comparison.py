"""Results of one trace side by side: as a page, and job by job as CSV."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TextIO

from nestor.protocol.formats.cells import number_cell, text_cell
from nestor.protocol.formats.hostlist import compress
from nestor.protocol.formats.quantities import format_duration
from nestor.report.html import (
    Bar,
    Html,
    amounts_chart,
    gantt_chart,
    gantt_legend,
    page,
    table,
    tag,
    waits_chart,
)
from nestor.report.html.charts import Span
from nestor.resources.allocation import CORE, IO
from nestor.simulator.figures import figures, pools_in_use
from nestor.simulator.outcome import Outcome
from nestor.simulator.simulation import Result, labels

GANTT_JOBS = 1000  # a longer trace is shown for the stretch of so many arrivals
CSV_COLUMNS = (
    *("scheduler", "placement", "predictor", "io_aware", "id", "name", "user", "nodes", "cores"),
    *("time_limit", "submitted_at", "ready_at", "started_at", "ended_at", "wait", "run"),
    *("blocked", "bounded_slowdown"),
)

_Runs = Mapping[str, list[Outcome]]


def write_csv(results: Sequence[Result], file: TextIO) -> None:
    """A row for each job of each result. Open the file with `newline=""`."""
    writer = csv.writer(file)
    of_workflow = any(result.workflow_order for result in results)
    writer.writerow([*CSV_COLUMNS, "workflow_order"] if of_workflow else CSV_COLUMNS)
    for result in results:
        plugins = map(text_cell, (result.scheduler, result.placement, result.predictor))
        policy = [*plugins, str(result.io_aware).lower()]
        order = [result.workflow_order] if of_workflow else []
        for each in result.outcomes:
            job = each.job
            texts = job.id, job.name, job.demand.user, compress(each.nodes)
            numbers = (
                *(each.cores, job.demand.time_limit, job.submitted_at, each.ready_at),
                *(each.started_at, each.ended_at, each.wait, job.run_seconds),
                *(each.blocked, each.bounded_slowdown),
            )
            writer.writerow([*policy, *map(text_cell, texts), *map(number_cell, numbers), *order])


def comparison_page(results: Sequence[Result]) -> str:
    """One self-contained HTML page."""
    trace, names = results[0].trace, labels(results)
    totals, nodes = trace.machine.totals(), len(trace.machine.nodes)
    runs = {name: result.outcomes for name, result in zip(names, results, strict=True)}
    origin = min(job.submitted_at for job in trace.jobs)
    end = max(result.metrics.makespan for result in results)
    rows = list(figures(results))
    best = {(row, 1 + each) for row, figure in enumerate(rows) for each in figure.winners()}
    machine = f"{totals[CORE]:,} cores" + (f" in {nodes:,} nodes" if nodes > 1 else "")
    queued = {
        name: [(each.ready_at - origin, each.started_at - origin, 1.0) for each in outcomes]
        for name, outcomes in runs.items()
    }
    waits = {name: [each.wait for each in outcomes] for name, outcomes in runs.items()}
    return page(
        f"Simulation of {trace.name}",
        tag("p", f"{len(trace.jobs):,} jobs on {machine}. The best of each row is bold."),
        tag("ul", *(tag("li", remark) for remark in trace.remarks())),
        table(["", *names], ([figure.name, *figure.cells()] for figure in rows), best),
        tag("h2", "Waits"),
        waits_chart("Share of jobs that waited at most so long", waits),
        amounts_chart("Jobs waiting", queued, end),
        tag("h2", "Utilization"),
        *(
            amounts_chart(
                "io, as asked for by running jobs" if pool == IO else pool,
                {name: _holdings(outcomes, pool, origin) for name, outcomes in runs.items()},
                end,
                totals[pool],
            )
            for pool in pools_in_use(results)
        ),
        tag("h2", "Schedules"),
        *_gantt_charts(runs, int(totals[CORE]), origin, end),
    )


def _holdings(outcomes: list[Outcome], pool: str, origin: float) -> Iterator[Span]:
    for each in outcomes:
        yield each.started_at - origin, each.ended_at - origin, each.held.get(pool, 0)


def _gantt_charts(runs: _Runs, cores: int, origin: float, end: float) -> Iterator[Html]:
    start, caption = 0.0, "Cores over time. Point at a job for its name."
    first_name, first = next(iter(runs.items()))
    if len(first) > GANTT_JOBS:
        stretch = _worst_stretch(first)
        start = min(each.started_at for each in stretch) - origin
        end = max(max(each.started_at for each in stretch) - origin, start + 1)
        caption += (
            f" Shown are the {format_duration(end - start)} in which {first_name} starts the "
            f"{GANTT_JOBS:,} consecutive jobs that wait longest."
        )
    longest = max(each.wait for outcomes in runs.values() for each in outcomes)
    yield tag("p", caption)
    yield gantt_legend(longest)
    for name, outcomes in runs.items():
        bars = (_bar(each, origin) for each in outcomes)
        yield gantt_chart(name, bars, cores, start, end, longest)


def _worst_stretch(outcomes: list[Outcome]) -> list[Outcome]:
    sums = [0, *accumulate(each.wait for each in outcomes)]
    first = max(range(len(sums) - GANTT_JOBS), key=lambda at: sums[at + GANTT_JOBS] - sums[at])
    return outcomes[first : first + GANTT_JOBS]


def _bar(each: Outcome, origin: float) -> Bar:
    label = f"job {each.job.id} {each.job.name}".rstrip()
    return Bar(label, each.started_at - origin, each.ended_at - origin, each.cores, each.wait)
