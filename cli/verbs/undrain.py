import click

from nestor.cli.options.common import Verb, instance


@click.command(cls=Verb)
@click.argument("nodes", nargs=-1, required=True)
def undrain(nodes: tuple[str, ...]) -> None:
    """Use drained nodes again.

    \b
    Examples:
      nestor undrain "node[1-4]"
    """
    instance().undrain(nodes)
