"""What all verbs share: the choice of an instance, and `--json`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from nestor.api import Client, connect

Function = TypeVar("Function", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def target_options(*, hidden: bool = False) -> list[click.Parameter]:
    shared: dict[str, Any] = {"callback": _remember, "expose_value": False, "hidden": hidden}
    return [
        click.Option(
            ["--uri"],
            metavar="URI|STATE_DIR",
            help="The instance. Default: $NESTOR_URI, else the one under ./.nestor/.",
            **shared,
        ),
        click.Option(
            ["--in", "path"],
            metavar="PATH",
            help="Move down the job tree (12/3) or up (..).",
            **shared,
        ),
    ]


def _remember(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[f"nestor.{parameter.name}"] = value


def printing_flag(*flags: str, text: Callable[[click.Context], str], help: str) -> click.Option:
    """Like click's own `--help` and `--version`, which are slow as they look for translations."""

    def show(context: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            click.echo(text(context))
            context.exit()

    return click.Option(
        flags, is_flag=True, is_eager=True, expose_value=False, callback=show, help=help
    )


_HELP = printing_flag(
    "-h", "--help", text=click.Context.get_help, help="Show this message and exit."
)


class WithHelp(click.Command):
    def get_help_option(self, ctx: click.Context) -> click.Option:
        return _HELP


class Verb(WithHelp):
    """A command that also takes `--uri` and `--in` after its name."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.params += target_options(hidden=True)


class CommandVerb(Verb):
    """A verb whose options end at the first word of COMMAND."""

    allow_interspersed_args = False


def target() -> tuple[str | None, str | None]:
    """What was given as `--uri` and as `--in`."""
    meta = click.get_current_context().meta
    return meta.get("nestor.uri"), meta.get("nestor.path")


def instance() -> Client:
    """A client of the instance that the user means, open until the verb ends."""
    uri, path = target()
    client = connect(uri, path=path)
    click.get_current_context().call_on_close(client.close)
    return client


def together(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Several option decorators as one."""

    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def without_unset(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, so that the API supplies every default."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value is not None and value is not False and value != ()
    }
