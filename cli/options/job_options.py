"""The flags of job options, made from their declarations in api/options.py.

Values go to the API much as they were typed, and the API reads and checks them.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import click

from nestor.api._values.option_types import Option, declared
from nestor.api.options import ChildOptions, JobOptions, RunOptions
from nestor.cli.options.common import CommandVerb, Function, together, without_unset
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.directives import script_options
from nestor.protocol.formats.input_files import naming

_DECLARED = declared(ChildOptions)
_NUMBERS = {"count": (int, "a whole number"), "number": (float, "a number")}


def flags(names: Iterable[str]) -> Callable[[Function], Function]:
    """A decorator that gives a verb the flags of these keywords."""
    return together(*(_flag(name, _DECLARED[name]) for name in names))


def flags_of(keywords: type) -> Callable[[Function], Function]:
    return flags(declared(keywords))


def _flag(name: str, option: Option) -> Callable[[Function], Function]:
    form = option.type.form
    settings: dict[str, Any] = {"help": option.help, "metavar": option.type.metavar}
    if form == "switch":
        settings["is_flag"] = True
    elif form == "list":
        settings["multiple"] = True
    elif option.type.choices:
        settings["type"] = click.Choice(option.type.choices)
    elif form in _NUMBERS:
        settings["type"] = _number_reader(option)
    return click.option(*option.flags, name, **settings)


def _number_reader(option: Option) -> Callable[[str], float | str]:
    convert, expected = _NUMBERS[option.type.form]

    def read(text: str) -> float | str:
        try:
            return text if "{" in text and option.is_per_element else convert(text)
        except ValueError:
            raise click.BadParameter(f"{text!r} is not {expected}") from None

    return read


def _beyond(keywords: type, others: type) -> list[str]:
    return [name for name in declared(keywords) if name not in others.__annotations__]


job_options = together(
    flags(name for name in declared(RunOptions) if name != "max_running"),  # arrays only
    click.option("--jobspec", metavar="FILE", help="Read a Flux version 1 jobspec (YAML or JSON)."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[--] COMMAND..."),
)
array_options = flags([*_beyond(JobOptions, RunOptions), "max_running"])
child_options = flags(_beyond(ChildOptions, JobOptions))
plugin_options = flags(["scheduler", "placement", "predictor"])


class JobVerb(CommandVerb):
    """A verb that also takes options from its script's `#NESTOR` lines. The command line wins."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        context = super().make_context(info_name, list(args), parent, **extra)
        script = _program_of(context.params)
        if not (script and (directives := script_options(script))):
            return context
        with naming(f"{script}: #NESTOR"):
            try:
                _check_all_are_options(context, directives)
                words = ["--capture-script", *directives, *args]
                context = super().make_context(info_name, words, parent, **extra)
            except click.UsageError as error:  # the command line alone had none
                raise RefusedError(error.format_message()) from None
        # A directive may name another directory, or the script may be named without ./
        context.params["command"] = (os.path.abspath(script), *context.params["command"][1:])
        return context


def _program_of(options: dict[str, Any]) -> str | None:
    command, cwd = options["command"], options["cwd"]
    folder = cwd if cwd and "{" not in cwd else ""
    return os.path.join(os.path.expanduser(folder), command[0]) if command else None


def _check_all_are_options(context: click.Context, directives: list[str]) -> None:
    found = context.command.make_parser(context).parse_args(list(directives))[0]
    command = found["command"] if isinstance(found["command"], tuple) else ()
    if command or "--" in directives:
        stray = (*command, "--")[0]
        raise RefusedError(f"{stray!r} is not an option; quote a value that has spaces")


def job_request(options: dict[str, Any], *, needs_command: bool = True) -> dict[str, Any]:
    """The keywords for `Client.submit`: those of the jobspec, if any, under those given."""
    request = without_unset(options)
    if path := request.pop("jobspec", None):
        from nestor.cli.options.jobspec_option import over_jobspec

        request = over_jobspec(path, request)
    if "each_command" in request:
        request.setdefault("command", [])
    if needs_command and "command" not in request:
        raise click.UsageError("missing COMMAND, the program to run and its arguments")
    return request
