from collections.abc import Callable
from functools import partial
from typing import Any

import click

from nestor.api import Client, JobStatus
from nestor.cli.following.waiting import have_ended
from nestor.cli.options.common import Verb, instance, json_option, without_unset
from nestor.cli.options.selection import name_option, state_option
from nestor.cli.terminal.display import counted, print_json, print_json_list, say
from nestor.cli.terminal.job_table import job_table, tree_table

_WATCH_SECONDS = 1.0


@click.command(cls=Verb)
@click.argument("jobs", nargs=-1, metavar="[JOB]...")
@click.option("-a", "--all", is_flag=True, help="Every job.")
@state_option
@name_option
@click.option("--expand", is_flag=True, help="The elements of arrays, one by one.")
@click.option("--tree", is_flag=True, help="This instance and its children, at every depth.")
@click.option("-w", "--watch", is_flag=True, help="Keep redrawing until every job has ended.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a table of results, as CSV.")
@json_option
def status(
    jobs: tuple[str, ...], tree: bool, watch: bool, as_csv: bool, as_json: bool, **filters: Any
) -> None:
    """Show jobs, and why each one waits.

    With no ids or filters: the running jobs, the first 1,000 pending and the latest 10 finished.

    --csv has a line for each job or element, also of children: its row, how it ended, and the last
    line of its stdout. With no ids or filters, it has all jobs.

    \b
    Examples:
      nestor status
      nestor status 12 --expand --state failed,timeout
      nestor status --tree --watch
      nestor status 12 --csv > results.csv
    """
    filters = without_unset(filters)
    if tree and (jobs or filters):
        raise click.UsageError("--tree takes no ids or filters; choose its root with --in")
    if watch and as_json:
        raise click.UsageError("--watch draws a table; for JSON, use `nestor events --follow`")
    if as_csv:
        if tree or watch or as_json:
            raise click.UsageError("--csv does not go with --json, --tree or --watch; choose one")
        from nestor.cli.following.results_csv import print_results

        print_results(jobs, filters.get("state"), filters.get("name"))
        return
    client = instance()
    find = partial(client.status, *jobs, **filters)
    if watch:
        _watch(client, jobs, lambda: tree_table(client) if tree else job_table(find()))
    elif tree and as_json:
        print_json(client.tree())
    elif tree:
        print(tree_table(client))
    elif as_json:
        print_json_list(record.to_json() for record in find())
    else:
        print(job_table(records := find()), flush=True)
        if not jobs and not filters:
            _mention_the_rest(client, records)
        if client.live and (trouble := client.info()["health"]):
            say(trouble)


def _mention_the_rest(client: Client, shown: list[JobStatus]) -> None:
    counts = client.counts()
    if (hidden := sum(counts["jobs"].values()) - counts.get("purged", 0) - len(shown)) > 0:
        say(f"{counted(hidden, 'more job')} not shown; add --all")


def _watch(client: Client, jobs: tuple[str, ...], draw: Callable[[], str]) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as screen:
        is_last = False
        while True:
            screen.update(Text.from_ansi(draw(), no_wrap=True, overflow="ellipsis"), refresh=True)
            if is_last:
                return
            is_last = not client.live or have_ended(client, jobs, _WATCH_SECONDS)
