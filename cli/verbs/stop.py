import click

from nestor.cli.options.common import Verb, instance
from nestor.cli.terminal.display import say


@click.command(cls=Verb)
def stop() -> None:
    """Stop an instance, leaving it resumable.

    Running jobs are ended and go back into the queue, using up no retry.

    \b
    Examples:
      nestor stop
      nestor --in 12 stop
    """
    client = instance()
    if client.live:
        client.stop()
    else:
        say("the instance has already ended")
