import sys

import click

from nestor.api import Event
from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.terminal.display import clock_time, print_json, print_json_list, printable


@click.command(cls=Verb)
@click.argument("job", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing; JSON is then an object a line.")
@click.option("--brokers", is_flag=True, help="Add what the brokers saw: signals, lost nodes, …")
@json_option
def events(job: str | None, follow: bool, brokers: bool, as_json: bool) -> None:
    """Show what happened and when.

    \b
    Examples:
      nestor events 12
      nestor events --brokers 12_7
      nestor events --follow --json
    """
    happenings = instance().events(job, follow=follow, brokers=brokers)
    if as_json and not follow:
        print_json_list(event._asdict() for event in happenings)
        return
    for event in happenings:
        if as_json:
            print_json(event._asdict())
        else:
            print(_line(event))
        if follow:
            sys.stdout.flush()


def _line(event: Event) -> str:
    time = f"{clock_time(event.time)}.{int(event.time % 1 * 1000):03}"
    return printable(
        f"{time}  {event.job or '-':8}  {event.kind:16}  {event.detail or ''}".rstrip()
    )
