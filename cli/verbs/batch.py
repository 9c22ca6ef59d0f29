from typing import Any

import click

from nestor.cli.following.waiting import print_submitted, wait_option
from nestor.cli.options.common import instance, json_option
from nestor.cli.options.job_options import JobVerb, child_options, job_options, job_request


@click.command(cls=JobVerb)
@job_options
@child_options
@click.option("--keep-alive", is_flag=True, help="Run until stopped; COMMAND is then optional.")
@wait_option
@json_option
def batch(waits: bool, as_json: bool, **options: Any) -> None:
    """Queue a child instance and print its id.

    The child owns what the job is granted, has its own queue, scheduler and state, and runs
    COMMAND as `nestor start` would. Reach into it with --in ID.

    \b
    Examples:
      nestor batch -n 16 --scheduler sjf ./ensemble.sh
      child=$(nestor batch -N 2 --keep-alive)
      nestor --in $child submit ./simulate
    """
    request = job_request(options, needs_command=not options["keep_alive"])
    client = instance()
    print_submitted(client, client.batch(**request), waits=waits, as_json=as_json)
