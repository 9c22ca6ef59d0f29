from typing import Any

import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.options.selection import print_affected, read_selection, selection_options


@click.command(cls=Verb)
@selection_options
def hold(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Keep waiting jobs from starting.

    Elements that already run are left to finish.

    \b
    Examples:
      nestor hold 12
      nestor hold --name "sweep-*"
    """
    print_affected("held", instance().hold(*jobs, **read_selection(jobs, options)), as_json=as_json)
