"""Waiting for jobs, and telling how they ended."""

import contextlib
import sys
import threading
import time
from collections.abc import Sequence

import click

from nestor.api import Client, Job, JobStatus, NestorError
from nestor.cli.terminal.display import describe_end, print_json, say, tally
from nestor.protocol.states import ACTIVE, BACKGROUND_KILLED, COMPLETED, STATES

_REDRAW_SECONDS = 0.25
_HEALTH_CHECK_SECONDS = 3.0
_FAILURES_SHOWN = 10

wait_option = click.option("--wait", "waits", is_flag=True, help="Then wait, as `wait` does.")


def print_submitted(client: Client, job: Job, *, waits: bool, as_json: bool) -> None:
    """Print the id of a job that was just submitted, and wait for it if asked to."""
    if job.existed:
        say(f"job {job.id} was submitted before; it is not submitted again")
    if not as_json:
        print(job.id, flush=True)
    if waits:
        (record,) = wait_for(client, [job.id])
        if as_json:
            print_json(record.to_json())
        raise click.exceptions.Exit(explain_exit([record]))
    if as_json:
        print_json({"id": job.id, "existed": job.existed})


def wait_for(client: Client, jobs: Sequence[str]) -> list[JobStatus]:
    watch_health(client)
    show_progress(client, jobs)
    return client.wait(*jobs)


def watch_health(client: Client) -> None:
    """From now on, print changes of health. On a full disk, a wait lasts until there is room."""

    def check_health() -> None:
        known = None
        with contextlib.suppress(NestorError):
            while client.live:
                time.sleep(_HEALTH_CHECK_SECONDS)
                if (trouble := client.info()["health"]) and trouble != known:
                    say(trouble)
                known = trouble

    threading.Thread(target=check_health, daemon=True).start()


def have_ended(client: Client, jobs: Sequence[str], timeout_seconds: float) -> bool:
    """Wait a while for `jobs`, or for all if none is named."""
    if not jobs:
        return client.wait_all(timeout_seconds)
    try:
        client.wait(*jobs, timeout=timeout_seconds)
    except TimeoutError:
        return False
    return True


def show_progress(client: Client, jobs: Sequence[str]) -> None:
    """If stderr is a terminal, draw a bar there until `jobs`, or all, have ended."""
    if not sys.stderr.isatty() or have_ended(client, jobs, _REDRAW_SECONDS):
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=None)
        while not have_ended(client, jobs, _REDRAW_SECONDS):
            counts = _count_elements(client, jobs)
            total = sum(counts.values())
            ended = total - sum(counts.get(state, 0) for state in ACTIVE)
            bar.update(task, completed=ended, total=total, description=tally(counts), refresh=True)


def _count_elements(client: Client, jobs: Sequence[str]) -> dict[str, int]:
    if jobs:
        counts = [record.counts or {record.state: 1} for record in client.status(*jobs)]
    else:
        counts = [client.counts()["elements"]]
    return {state: sum(each.get(state, 0) for each in counts) for state in STATES}


def explain_exit(records: Sequence[JobStatus], *, with_names: bool = False) -> int:
    """Name the jobs that did not complete, and return the exit status that stands for all."""
    for record in [each for each in records if _lost_processes(each)][:_FAILURES_SHOWN]:
        say(f"job {record.id} completed, but {record.reason}")
    unsuccessful = [record for record in records if record.state != COMPLETED]
    for record in unsuccessful[:_FAILURES_SHOWN]:
        detail = describe_end(record)
        name = f" ({record.name})" if with_names else ""
        say(f"job {record.id}{name} {record.state}{': ' if detail else ''}{detail}")
    if len(unsuccessful) > _FAILURES_SHOWN:
        say(f"{len(unsuccessful) - _FAILURES_SHOWN:,} more did not complete")
    return records[0].exit_status if len(records) == 1 else int(bool(unsuccessful))


def _lost_processes(record: JobStatus) -> bool:
    return record.state == COMPLETED and BACKGROUND_KILLED in (record.reason or "")
