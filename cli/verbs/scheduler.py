from collections.abc import Mapping

import click

from nestor.cli.options.common import Verb, instance, json_option, without_unset
from nestor.cli.options.job_options import plugin_options
from nestor.cli.terminal.display import print_json, table


@click.group(no_args_is_help=False)
def scheduler() -> None:
    """List, show or swap the scheduling plugins.

    A plugin is NAME[:key=value,…] or file.py:Class. The choice survives a restart.

    \b
    Examples:
      nestor scheduler list
      nestor scheduler set conservative --placement spread
      nestor scheduler set fair_share.py:FairShare
    """


@scheduler.command("list", cls=Verb)
@json_option
def list_plugins(as_json: bool) -> None:
    """List the built-in and installed plugins. Needs no instance."""
    from nestor.scheduler_plugins.registry import available

    if as_json:
        print_json(available())
    else:
        rows = [(kind, *entry) for kind, named in available().items() for entry in named.items()]
        print(table(("KIND", "NAME", "DESCRIPTION"), rows))


@scheduler.command("get", cls=Verb)
@json_option
def get_plugins(as_json: bool) -> None:
    """Show the plugins in use."""
    facts = instance().info()
    _show({kind: facts[kind] for kind in ("scheduler", "placement", "predictor")}, as_json)


@scheduler.command("set", cls=Verb)
@click.argument("plugin", required=False, metavar="[SCHEDULER]")
@plugin_options
@json_option
def set_plugins(plugin: str | None, as_json: bool, **options: str | None) -> None:
    """Swap plugins, while jobs run and wait."""
    if not (choices := without_unset({"scheduler": plugin}) | without_unset(options)):
        raise click.UsageError("name a scheduler, a --placement or a --predictor")
    _show(instance().plugins(**choices)["current"], as_json)


def _show(current: Mapping[str, str], as_json: bool) -> None:
    if as_json:
        print_json(current)
    else:
        print(table((), current.items()))
