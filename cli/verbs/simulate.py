from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click
from click import option

from nestor.cli.options.common import json_option
from nestor.cli.terminal.display import print_json_list, printable, say, table
from nestor.protocol.errors import RefusedError

if TYPE_CHECKING:
    from nestor.simulator import Result, Trace
    from nestor.simulator.workflows import WorkflowOrder

LOG_PROGRESS_SECONDS = 10  # between lines, where stderr is no terminal
_output_file = click.Path(dir_okay=False, writable=True, path_type=Path)


def _plugin_option(kind: str, default: str, help: str) -> Callable[[Any], Any]:
    settings: dict[str, Any] = {"multiple": True, "default": [default], "metavar": "SPEC"}
    return option(f"--{kind}", f"{kind}s", help=f"{help} Default: {default}.", **settings)


@click.command()
@click.argument("path", metavar="TRACE")
@_plugin_option("scheduler", "easy", "NAME[:key=value,…] or file.py:Class.")
@_plugin_option("placement", "pack", "Where jobs go, given --machine.")
@_plugin_option("predictor", "limit", "How long jobs are thought to run; `exact` knows.")
@option(
    "--io-mode",
    "io_modes",
    multiple=True,
    default=["aware"],
    type=click.Choice(["aware", "ignorant"]),
    help="Wait for bandwidth (the default), or start anyway and share it.",
)
@option(
    "--workflow-order",
    "orders",
    multiple=True,
    type=click.Choice(["critical-path", "depth", "file"]),
    help="Of a workflow's jobs: the longest path first, in seconds (the default) or in jobs; "
    "or as listed.",
)
@option("--machine", metavar="FILE", help="A machine file. Default: what the trace says.")
@option(
    "--cores",
    type=click.IntRange(min=1),
    metavar="N",
    help="The machine's size; with --machine or a state directory, cores a node.",
)
@option(
    "--resource",
    "resources",
    multiple=True,
    metavar="NAME=AMOUNT",
    help="A pool that all jobs share, such as bb=480GB.",
)
@option("--io", metavar="RATE", help="File system bandwidth that all jobs share.")
@option("--csv", "csv_path", type=_output_file, help="Write a row for each job here.")
@option("--html", "html_path", type=_output_file, help="Write a page with charts here.")
@json_option
def simulate(
    path: str,
    schedulers: tuple[str, ...],
    placements: tuple[str, ...],
    predictors: tuple[str, ...],
    io_modes: tuple[str, ...],
    orders: tuple[WorkflowOrder, ...],
    resources: tuple[str, ...],
    csv_path: Path | None,
    html_path: Path | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Replay a trace, to compare scheduling policies.

    TRACE is Standard Workload Format, Batsim JSON or WfFormat, plain or gzip, or the state
    directory of an instance. Repeat --scheduler, --placement, --predictor, --io-mode or
    --workflow-order to run every combination.

    \b
    Examples:
      nestor simulate KTH-SP2.swf.gz --scheduler easy --scheduler adaptive
      nestor simulate .nestor/last-week --scheduler sjf --cores 128 --html what-if.html
      nestor simulate montage.json --cores 8 --workflow-order critical-path --workflow-order file
    """
    from nestor import simulator  # here, so that `nestor --help` does not pay for it
    from nestor.simulator.figures import figures
    from nestor.simulator.simulation import check_plugins, labels

    check_plugins(schedulers, placements, predictors)
    _check_outputs(path, [output for output in (csv_path, html_path) if output])
    trace = simulator.read_trace(path, resources=dict(map(_pool, resources)), **machine)
    if orders and not trace.is_workflow:
        raise RefusedError(f"{path} is no WfFormat workflow; leave --workflow-order out")
    for remark in trace.remarks():
        say(remark)
    choices = product(schedulers, placements, predictors, io_modes, orders or ("critical-path",))
    results = [_run(trace, *choice) for choice in dict.fromkeys(choices)]
    if csv_path:
        with csv_path.open("w", newline="", encoding="utf-8") as file:
            simulator.write_csv(results, file)
    if html_path:
        html_path.write_text(simulator.comparison_page(results), encoding="utf-8")
    if as_json:
        print_json_list(result.to_json() for result in results)
    else:
        rows = ([figure.name, *figure.cells()] for figure in figures(results))
        print(table(["", *map(printable, labels(results))], rows))


def _pool(text: str) -> tuple[str, str]:
    name, _, amount = text.partition("=")
    if not name.strip() or not amount:
        raise RefusedError(f"cannot read --resource {text!r}; write NAME=AMOUNT, as in bb=480GB")
    return name.strip(), amount


def _check_outputs(trace: str, outputs: list[Path]) -> None:
    """Before a long run, and not after it."""
    taken = {os.path.realpath(trace)}
    for output in outputs:
        if not output.parent.is_dir():
            raise RefusedError(f"there is no folder {output.parent} for {output.name}; create it")
        if os.path.realpath(output) in taken:
            raise RefusedError(f"{output} is named twice and would be overwritten; name another")
        taken.add(os.path.realpath(output))


def _run(
    trace: Trace, scheduler: str, placement: str, predictor: str, io_mode: str, order: WorkflowOrder
) -> Result:
    from nestor import simulator

    with _progress(printable(scheduler), len(trace.jobs)) as progress:
        return simulator.simulate(
            trace,
            scheduler,
            placement=placement,
            predictor=predictor,
            io_aware=io_mode == "aware",
            workflow_order=order,
            progress=progress,
        )


@contextmanager
def _progress(label: str, jobs: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal; elsewhere a line now and then, so that a short run says nothing."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(label), total=jobs)
            yield lambda ended: bar.update(task, completed=ended)
        return
    last = monotonic()

    def log(ended: int) -> None:
        nonlocal last
        if monotonic() - last >= LOG_PROGRESS_SECONDS:
            last = monotonic()
            say(f"{label}: {ended:,} of {jobs:,} jobs")

    yield log
