from typing import Any

import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.options.selection import print_affected, read_selection, selection_options


@click.command(cls=Verb)
@click.argument("number", metavar="SIGNAL")
@selection_options
def signal(number: str, jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Send a signal to running jobs.

    A child passes it on to its tasks at every depth.

    \b
    Examples:
      nestor signal USR1 12
      nestor signal STOP --name "sweep-*"
    """
    print_affected(
        "signalled",
        instance().signal(*jobs, signal=number, **read_selection(jobs, options)),
        as_json=as_json,
    )
