"""How the verbs that control jobs choose them, and report what they did."""

from collections.abc import Sequence
from typing import Any

import click

from nestor.cli.options.common import json_option, together, without_unset
from nestor.cli.terminal.display import counted, print_json, say, shortened

name_option = click.option("--name", metavar="GLOB", help="Only jobs with such a name.")
state_option = click.option("--state", metavar="STATE[,…]", help="Only jobs in these states.")

selection_options = together(
    click.argument("jobs", nargs=-1, metavar="[JOB]..."),
    click.option("-a", "--all", is_flag=True, help="Every job that this applies to."),
    state_option,
    name_option,
    json_option,
)


def read_selection(jobs: Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, once it is sure that they or `jobs` choose something."""
    chosen = without_unset(options)
    if not jobs and not chosen.keys() & {"all", "state", "name"}:
        raise click.UsageError("no job is named; give ids, --state, --name or --all")
    return chosen


def print_affected(done: str, jobs: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        print_json(jobs)
    elif jobs:
        say(f"{done} {counted(len(jobs), 'job')}: {shortened(' '.join(jobs), 60)}")
    else:
        say(f"no job was {done}; `nestor status` shows their states")
