from typing import Any

import click

from nestor.cli.options.common import Verb, instance, without_unset
from nestor.cli.options.selection import selection_options
from nestor.cli.terminal.display import counted, print_json, say, shortened
from nestor.protocol.formats.quantities import format_size


@click.command(cls=Verb)
@selection_options
@click.option("--older-than", metavar="TIME", help="Only jobs that ended this long ago: 12h, 7d.")
def purge(jobs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Free the state and output of finished jobs.

    Only a job's outcome is kept: it still satisfies dependencies, counts toward the instance's exit
    status and is not submitted again, but it has no logs and cannot be retried. Files written with
    --output stay. It also works on an instance that has ended.

    A COMMAND that runs again gets the output of each `nestor run` once more. So such a job is
    purged only by its id, until COMMAND has succeeded and the instance has finished its work.

    \b
    Examples:
      nestor purge 12 13
      nestor purge --state completed --older-than 2d
      nestor purge --all
    """
    if not (jobs or without_unset(options)):
        raise click.UsageError("no job is named; give ids, --state, --name, --older-than or --all")
    purged = instance().purge(*jobs, **without_unset(options))
    freed = f"freed {format_size(purged.freed_bytes)}"
    if as_json:
        print_json(purged._asdict())
    elif purged.jobs:
        ids = shortened(" ".join(purged.jobs), 60)
        say(f"purged {counted(len(purged.jobs), 'job')} and {freed}: {ids}")
    else:
        say(f"no job was purged (`nestor purge --help` says which can be); {freed}")
