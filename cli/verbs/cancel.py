from typing import Any

import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.options.selection import print_affected, read_selection, selection_options


@click.command(cls=Verb)
@selection_options
def cancel(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Cancel jobs.

    Their tasks get SIGTERM, and SIGKILL after the grace period. Cancelling a child ends
    everything below it.

    \b
    Examples:
      nestor cancel 12 13_[1-9] 14/2
      nestor cancel --state pending --name "sweep-*"
      nestor cancel --all
    """
    print_affected(
        "cancelled", instance().cancel(*jobs, **read_selection(jobs, options)), as_json=as_json
    )
