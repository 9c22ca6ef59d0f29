from typing import Any

import click

from nestor.api.options import Changes
from nestor.cli.options.common import Verb, instance
from nestor.cli.options.job_options import flags_of
from nestor.cli.options.selection import print_affected, read_selection, selection_options


@click.command(cls=Verb)
@selection_options
@flags_of(Changes)
def retry(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run failed jobs or elements again.

    Takes those that failed or timed out, unless --state names others, and revives the dependents
    that their failure cancelled. On an instance that has ended, `nestor resume` then runs them.

    \b
    Examples:
      nestor retry 12
      nestor retry 12 --state timeout -t 2h --mem 16G
      nestor retry --all
    """
    print_affected(
        "retried", instance().retry(*jobs, **read_selection(jobs, options)), as_json=as_json
    )
