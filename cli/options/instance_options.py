"""The options that `start` and `resume` share, and how both bring an instance up."""

from collections.abc import Sequence
from typing import Any

import click
from click import option

from nestor.api._requests.starting import detach, make_settings
from nestor.cli.options.common import together, without_unset
from nestor.cli.options.job_options import flags, plugin_options

instance_options = together(
    option("--detach", "detached", is_flag=True, help="Print the URI and return."),
    plugin_options,
    option("--machine", metavar="FILE", help="A machine file, topology.conf or hwloc XML."),
    option("--cores", type=int, metavar="N", help="Cores a node; more than it has unbinds tasks."),
    option(
        "--resource",
        "resources",
        multiple=True,
        metavar="NAME=AMOUNT",
        help="A pool that all jobs share, such as licence=4.",
    ),
    option("--io", metavar="RATE", help="File system bandwidth that all jobs share."),
    option("-t", "--time-limit", metavar="TIME", help="Stop, resumably, after this long."),
    option("--stop-before", metavar="TIME", help="Stop this long before the allocation ends."),
    option("--keep-alive", is_flag=True, help="Run until stopped, even with nothing to do."),
    flags(["ignore_failures"]),
    option("--hosts", metavar="LIST", help="Use these hosts, over ssh."),
    option("--listen", is_flag=True, help="Accept clients and nodes over TCP."),
    option("--interface", metavar="NAME", help="The network interface or address to listen on."),
    option("--emulate", is_flag=True, help="Run each node of --machine or --nodes on this host."),
    option("-N", "--nodes", type=int, metavar="N", help="How many nodes to emulate."),
    option("--fan-out", type=int, metavar="N", help="Followers below each broker. Default: 32."),
    option("--lease", metavar="TIME", help="The silence after which a node is lost. Default: 20s."),
    option("--grace", metavar="TIME", help="From SIGTERM to SIGKILL. Default: 5s."),
)


def start_instance(command: Sequence[str], *, detached: bool, **options: Any) -> None:
    settings = make_settings(command, **without_unset(options))
    if detached:
        print(detach(settings))
        return
    from nestor.broker.supervisor.main import supervise

    raise click.exceptions.Exit(supervise(settings))
