from typing import Any

import click

from nestor.api.options import Changes
from nestor.cli.options.common import Verb, instance
from nestor.cli.options.job_options import flags_of
from nestor.cli.options.selection import print_affected, read_selection, selection_options


@click.command(cls=Verb)
@selection_options
@flags_of(Changes)
def update(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Change the limits, priority or size of jobs.

    \b
    Examples:
      nestor update 12 -t 2h
      nestor update 12 --max-running 100
      nestor update --name "urgent-*" --priority 10
    """
    print_affected(
        "updated", instance().update(*jobs, **read_selection(jobs, options)), as_json=as_json
    )
