import os
import sys
from typing import TYPE_CHECKING

import click

from nestor.api._values.values import to_seconds
from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.terminal.display import print_json, say
from nestor.protocol.errors import RefusedError

if TYPE_CHECKING:
    from nestor.api._requests.glance import Glance

_SHORTEST_INTERVAL_SECONDS, _LONGEST_INTERVAL_SECONDS = 0.1, 3600
_UNLIMITED_WIDTH = 1000


@click.command(cls=Verb)
@click.option("--interval", default="1s", metavar="TIME", help="Between frames. Default: 1s.")
@click.option("--once", is_flag=True, help="Print one frame, as into a pipe.")
@json_option
def top(interval: str, once: bool, as_json: bool) -> None:
    """Watch the job tree, the queue and the use of resources.

    It runs until q is pressed or the instance ends.

    \b
    Examples:
      nestor top
      nestor top --in 12 --interval 5s
    """
    seconds = to_seconds(interval, bare_unit_seconds=1)
    if not _SHORTEST_INTERVAL_SECONDS <= seconds <= _LONGEST_INTERVAL_SECONDS:
        raise RefusedError(f"cannot redraw every {interval}; give an --interval from 0.1s to 1h")
    client = instance()
    if as_json:
        print_json(client.glance().to_json())
        return
    can_redraw = sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
    if once or not client.live or not can_redraw:
        _print_frame(client.glance())
        return
    from nestor.cli.terminal.watcher import watch

    if last := watch(client, seconds):
        _print_frame(last)


def _print_frame(glance: "Glance") -> None:
    from rich.console import Console

    from nestor.cli.terminal.dashboard import draw
    from nestor.cli.terminal.throughput import Throughput

    console, throughput = Console(soft_wrap=True), Throughput()
    throughput.note(glance)
    is_terminal = sys.stdout.isatty()
    size = (console.width, max(console.height - 2, 2)) if is_terminal else (_UNLIMITED_WIDTH, None)
    with console.capture() as frame:
        for line in draw(glance, throughput, *size):
            console.print(line)
    print(frame.get(), end="", flush=True)
    if not glance.is_live:
        left = " with work left" if glance.queue else ""
        say(f"the instance has {glance.info['state']}{left}")
