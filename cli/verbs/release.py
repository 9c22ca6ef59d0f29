from typing import Any

import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.options.selection import print_affected, read_selection, selection_options


@click.command(cls=Verb)
@selection_options
def release(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Let held jobs start.

    \b
    Examples:
      nestor release 12
      nestor release --all
    """
    print_affected(
        "released", instance().release(*jobs, **read_selection(jobs, options)), as_json=as_json
    )
