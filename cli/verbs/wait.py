import click

from nestor.api import Client
from nestor.cli.following.waiting import explain_exit, show_progress, wait_for, watch_health
from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.terminal.display import print_json_list, say, tally
from nestor.protocol.states import CANCELLED, FAILED, TIMEOUT


@click.command(cls=Verb)
@click.argument("jobs", nargs=-1, metavar="[JOB]...")
@click.option("-a", "--all", "everything", is_flag=True, help="Every job; the default.")
@json_option
def wait(jobs: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Wait until jobs have ended.

    Exits with a single job's status (128+signal if it was killed); for several, with 1 unless all
    completed; and with 75 if the instance stops first.

    \b
    Examples:
      nestor wait 12
      nestor wait 12_7 13 14/2
      nestor wait --all
    """
    if jobs and everything:
        raise click.UsageError("give job ids or --all, not both")
    client = instance()
    if jobs:
        records = wait_for(client, jobs)
        status = explain_exit(records)
    else:
        status = _wait_for_all(client)
        records = client.status(all=True) if as_json else []
    if as_json:
        print_json_list(record.to_json() for record in records)
    raise click.exceptions.Exit(status)


def _wait_for_all(client: Client) -> int:
    watch_health(client)
    show_progress(client, ())
    client.wait_all()
    counts = client.counts()["jobs"]
    if summary := tally({state: counts.get(state, 0) for state in (FAILED, TIMEOUT, CANCELLED)}):
        say(f"not every job completed: {summary}; `nestor status` shows why")
    return int(bool(summary))
