import os
from typing import Any

import click

from nestor.cli.options.common import CommandVerb, target
from nestor.cli.options.instance_options import instance_options, start_instance
from nestor.protocol.errors import RefusedError


@click.command(cls=CommandVerb)
@click.option("--state-dir", metavar="DIR", help="Keep the state here; continue what it holds.")
@instance_options
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[[--] COMMAND...]")
def start(command: tuple[str, ...], detached: bool, keep_alive: bool, **options: Any) -> None:
    """Start an instance on this allocation or machine.

    Runs COMMAND (default: a shell) in it, then waits until nothing more can run. With --detach
    and no COMMAND, the instance runs until `nestor stop`.

    Exits with the first that applies: 75 if work is left that another such allocation would
    advance; COMMAND's status if not 0; 1 if a job failed or cannot run here; else 0.

    \b
    Examples:
      nestor start -- ./ensemble.sh
      nestor start --detach --resource licence=4 --io 5GB/s
      nestor start --state-dir campaign --stop-before 2m -- ./ensemble.sh
    """
    if any(target()):
        raise RefusedError("start makes a new instance; use --state-dir, or `batch` for a child")
    if not command and not detached:
        command = (os.environ.get("SHELL") or "/bin/sh",)
    start_instance(command, detached=detached, keep_alive=keep_alive or not command, **options)
