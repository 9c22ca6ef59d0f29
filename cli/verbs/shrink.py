from typing import Any

import click

from nestor.api.options import ShapeOptions
from nestor.cli.options.common import Verb, instance, without_unset
from nestor.cli.options.job_options import flags_of


@click.command(cls=Verb)
@click.argument("job", required=False)
@flags_of(ShapeOptions)
@click.option("-t", "--time-limit", metavar="TIME", help="This much less time.")
@click.option("--force", is_flag=True, help="Requeue the jobs that are in the way.")
def shrink(job: str | None, force: bool, **amounts: Any) -> None:
    """Give resources or time back to the parent.

    Shrinks this child, or JOB. A child gives what is idle first, and lets the rest drain; any
    other job has to acknowledge the change. Returns once the parent can use the resources.

    \b
    Examples:
      nestor shrink -N 1
      nestor --in 12 shrink -n 8 --force
    """
    instance().shrink(job, force=force, **without_unset(amounts))
