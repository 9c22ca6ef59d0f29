from typing import Any

import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.options.job_options import limit_options, max_running_option, size_options
from nestor.cli.options.selection import report, selecting, selection_options


@click.command(cls=Verb)
@selection_options
@limit_options
@max_running_option
@size_options
def update(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Change the limits, priority or size of jobs.

    \b
    Examples:
      nestor update 12 -t 2h
      nestor update 12 --max-running 100
      nestor update --name "urgent-*" --priority 10
    """
    report("updated", instance().update(*jobs, **selecting(jobs, options)), as_json=as_json)
