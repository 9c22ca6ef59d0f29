import os
from typing import Any

import click

from nestor.api._requests.starting import make_settings
from nestor.api._values.values import to_seconds
from nestor.cli.options.common import Verb, target, without_unset
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.input_files import naming


@click.command(cls=Verb)
@click.argument("state_dir")
@click.option("--idle", metavar="TIME", help="A node leaves after this long without a job.")
@click.option("-t", "--time-limit", metavar="TIME", help="Leave after this long.")
@click.option("--stop-before", metavar="TIME", help="Leave this long before the allocation ends.")
@click.option("--hosts", metavar="LIST", help="Add these hosts, over ssh.")
@click.option("--name", metavar="NAME", help="This machine's name as a node. Default: its own.")
@click.option("--cores", type=int, metavar="N", help="Cores a node.")
@click.option("--interface", metavar="NAME", help="The network interface or address to use.")
def join(idle: str | None, name: str | None, **options: Any) -> None:
    """Add this allocation's nodes to a running root.

    Outside an allocation it adds this machine. It returns when all have left: at the end of the
    allocation or of the instance, after --idle, or on SIGTERM. Their jobs are then requeued.

    \b
    Examples:
      nestor start --detach --listen --state-dir campaign
      sbatch -N 8 --wrap 'nestor join --idle 5m campaign'
    """
    from nestor.broker.follower.join import join_instance

    if any(target()):
        raise RefusedError("join takes the root as STATE_DIR; leave out --uri and --in")
    with naming("idle"):
        idle_seconds = None if idle is None else to_seconds(idle, bare_unit_seconds=1)
    os.environ.pop("NESTOR_URI", None)  # a batch job inherits it from where it was submitted
    join_instance(make_settings(**without_unset(options)), name, idle_seconds)
