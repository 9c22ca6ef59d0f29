from typing import Any

import click

from nestor.cli.following.waiting import print_submitted, wait_option
from nestor.cli.options.common import instance, json_option, without_unset
from nestor.cli.options.job_options import JobVerb, array_options, job_options, job_request


@click.command(cls=JobVerb)
@job_options
@array_options
@click.option("--workflow", metavar="FILE", help="Submit the graph of jobs in a TOML file.")
@click.option("--dry-run", is_flag=True, help="Show what would run, and submit nothing.")
@wait_option
@json_option
def submit(workflow: str | None, dry_run: bool, waits: bool, as_json: bool, **options: Any) -> None:
    """Queue a job and print its id.

    Options end at the first word of COMMAND. A script may carry more in `#NESTOR` lines. In an
    array, {index}, {item} and a row's {column} are replaced within each word, never by a shell.
    With --commands or --workflow there is no COMMAND, since the file has the commands.

    \b
    Examples:
      nestor submit -n 4 -t 10m ./simulate in.dat
      nestor submit --each-line files.txt gzip -k {item}
      nestor submit --each-row sweep.csv --cwd "run{index:03d}" -c {cores} ./simulate {alpha}
      nestor submit --commands tasks.txt --dry-run
      nestor submit --dependency afterok:12 --wait ./summarize
      nestor submit --workflow pipeline.toml --wait
    """
    if workflow is not None:
        from nestor.cli.submitting.workflow import submit_workflow

        submit_workflow(
            workflow, without_unset(options), dry_run=dry_run, waits=waits, as_json=as_json
        )
        return
    request = job_request(options)
    if dry_run:
        from nestor.cli.submitting.dry_run import preview_job, show

        show(preview_job(request), as_json=as_json)
        return
    client = instance()
    print_submitted(client, client.submit(**request), waits=waits, as_json=as_json)
