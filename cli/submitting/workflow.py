"""`nestor submit --workflow`."""

from typing import Any

import click

from nestor.api.workflow import Workflow
from nestor.cli.following.waiting import explain_exit, wait_for
from nestor.cli.options.common import instance
from nestor.cli.terminal.display import print_json_list, say


def submit_workflow(
    path: str, options: dict[str, Any], *, dry_run: bool, waits: bool, as_json: bool
) -> None:
    if "command" in options:
        raise click.UsageError("--workflow takes no COMMAND; the file has one for each job")
    if "jobspec" in options:
        raise click.UsageError("give --workflow or --jobspec, not both")
    workflow = Workflow.read(path)
    if dry_run:
        from nestor.api._requests.workflow_submitting import preview_workflow
        from nestor.cli.submitting.dry_run import show

        show(preview_workflow(workflow, options), as_json=as_json)
        return
    client = instance()
    jobs = client.submit_workflow(workflow, **options)
    if existing := sum(job.existed for job in jobs.values()):
        say(f"submitted before, and not again: {existing:,} of the workflow's {len(jobs):,} jobs")
    if not as_json:
        print("\n".join(f"{job.id} {name}" for name, job in jobs.items()), flush=True)
    if waits:
        records = wait_for(client, [job.id for job in jobs.values()])
        if as_json:
            print_json_list(record.to_json() for record in records)
        # A failure has a lower id than all that it cancelled, so the causes are named first.
        by_id = sorted(records, key=lambda record: int(record.id))
        raise click.exceptions.Exit(explain_exit(by_id, with_names=True))
    if as_json:
        print_json_list(
            {"id": job.id, "name": name, "existed": job.existed} for name, job in jobs.items()
        )
