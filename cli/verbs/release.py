from typing import Any

import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.options.selection import report, selecting, selection_options


@click.command(cls=Verb)
@selection_options
def release(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Let held jobs start.

    \b
    Examples:
      nestor release 12
      nestor release --all
    """
    report("released", instance().release(*jobs, **selecting(jobs, options)), as_json=as_json)
