from typing import Any

import click

from nestor.cli.options.common import Verb, target
from nestor.cli.options.instance_options import instance_options, start_instance
from nestor.protocol.errors import RefusedError


@click.command(cls=Verb)
@click.argument("state_dir", required=False, metavar="[DIR]")
@instance_options
def resume(state_dir: str | None, **options: Any) -> None:
    """Finish an instance's unfinished work, on the resources that are here now.

    DIR defaults to the newest under ./.nestor/. The plugins, --machine, --resource and --io stay
    as they were unless given. COMMAND runs again only if it was cut off. Exits as `start` does.

    \b
    Examples:
      nestor resume
      nestor resume campaign --cores 8 --detach
    """
    uri, path = target()
    if path:
        raise RefusedError("a child resumes with its parent; resume the root, without --in")
    start_instance((), state_dir=state_dir or uri, resume=True, **options)
