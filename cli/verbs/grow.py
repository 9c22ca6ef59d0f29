from typing import Any

import click

from nestor.api.elastic import DeniedError
from nestor.api.options import ShapeOptions
from nestor.cli.options.common import Verb, instance, without_unset
from nestor.cli.options.job_options import flags_of
from nestor.cli.terminal.display import say


@click.command(cls=Verb)
@click.argument("job", required=False)
@flags_of(ShapeOptions)
@click.option("-t", "--time-limit", metavar="TIME", help="This much more time.")
@click.option("--timeout", metavar="TIME", help="Give up after this long: 90s, 5m, or seconds.")
def grow(job: str | None, timeout: str | None, **amounts: Any) -> None:
    """Ask the parent for more resources or time.

    Grows this child, or JOB: a child or any other running job. A parent that lacks the resources
    asks its own. Exits with 0 once they can be used, and with 1 if they are denied.

    \b
    Examples:
      nestor grow -N 2 --timeout 5m
      nestor --in 12 grow -r licence=1 -t 30m
      nestor grow 14 -n 4
    """
    try:
        instance().grow(job, timeout=timeout, **without_unset(amounts))
    except DeniedError as error:
        say(f"denied: {error}")
        raise click.exceptions.Exit(1) from None
