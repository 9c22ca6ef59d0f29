import click

from nestor.cli.options.common import Verb, instance


@click.command(cls=Verb)
@click.argument("nodes", nargs=-1, required=True)
@click.option("--reason", help="Shown by `info` and `events`.")
def drain(nodes: tuple[str, ...], reason: str | None) -> None:
    """Start no more jobs on some nodes.

    Jobs that run there are left to finish.

    \b
    Examples:
      nestor drain node7 --reason "bad GPU"
      nestor drain "node[1-4]"
    """
    instance().drain(nodes, reason=reason)
