from typing import Any

import click

from nestor.cli.job_options import JobVerb, array_options, job_options, job_request
from nestor.cli.outcome import announce, wait_option
from nestor.cli.verb import given, instance, json_option


@click.command(cls=JobVerb)
@job_options
@array_options
@click.option("--workflow", metavar="FILE", help="Submit the graph of jobs in a TOML file.")
@wait_option
@json_option
def submit(workflow: str | None, waits: bool, as_json: bool, **options: Any) -> None:
    """Queue a job and print its id.

    Options end at the first word of COMMAND. A script may carry more in `#NESTOR` lines. In an
    array, {index}, {item} and a row's {column} are replaced within each word, never by a shell.
    With --workflow there is no COMMAND, and options are defaults for the file's jobs.

    \b
    Examples:
      nestor submit -n 4 -t 10m ./simulate in.dat
      nestor submit --each-line files.txt gzip -k {item}
      nestor submit --dependency afterok:12 --wait ./summarize
      nestor submit --workflow pipeline.toml --wait
    """
    if workflow is not None:
        from nestor.cli.submit_workflow import submit_workflow

        submit_workflow(workflow, given(options), waits=waits, as_json=as_json)
        return
    request = job_request(options)
    client = instance()
    announce(client, client.submit(**request), waits=waits, as_json=as_json)
