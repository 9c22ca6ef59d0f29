"""The table of verbs. Finds the verb, and turns errors into one line and an exit status.

A verb is the click command of the same name in the module of the same name. Only the one that is
asked for is imported, because a script may call `nestor submit` thousands of times.
"""

import importlib
import io
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import click

from nestor import __version__
from nestor.cli.options.common import WithHelp, printing_flag, target_options
from nestor.cli.terminal.display import say
from nestor.protocol.errors import NestorError, RefusedError, StoppedError
from nestor.protocol.notices import NestorWarning
from nestor.protocol.states import WORK_LEFT

REFUSED = 2
SECTIONS = {
    "Instances": ("start", "resume", "stop", "info"),
    "Submitting": ("submit", "run", "batch", "alloc"),
    "Following": ("status", "wait", "logs", "events", "top", "report"),
    "Controlling jobs": ("cancel", "signal", "retry", "hold", "release", "update", "purge"),
    "Changing size": ("grow", "shrink", "join"),
    "Sharing data": ("kvs",),
    "Resources and policies": ("resources", "drain", "undrain", "scheduler", "simulate"),
    "Your shell": ("completion",),
}
VERBS = [verb for verbs in SECTIONS.values() for verb in verbs]


class _Verbs(WithHelp, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return VERBS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in VERBS:
            from difflib import get_close_matches

            hint = "".join(f"try `{verb}`, or " for verb in get_close_matches(cmd_name, VERBS, 1))
            raise RefusedError(f"there is no verb {cmd_name!r}; {hint}see `nestor --help`")
        verb: click.Command = getattr(
            importlib.import_module(f"nestor.cli.verbs.{cmd_name}"), cmd_name
        )
        return verb

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, verbs in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{v:10}", self.get_command(ctx, v).get_short_help_str(80)) for v in verbs]
                )

    def invoke(self, ctx: click.Context) -> Any:
        """End as a shell expects of a program that is interrupted, or whose reader has gone."""
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:
            _die_of(signal.SIGPIPE)
        except KeyboardInterrupt:
            _die_of(signal.SIGINT)


@click.group(
    cls=_Verbs,
    params=[
        *target_options(),
        printing_flag(
            "--version", text=lambda _: f"nestor {__version__}", help="Show the version and exit."
        ),
    ],
    invoke_without_command=True,
    subcommand_metavar="VERB [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.pass_context
def nestor(context: click.Context) -> None:
    """Run many jobs inside one cluster allocation, or on one machine.

    \b
    Examples:
      nestor start --detach
      nestor submit --each-line files.txt gzip -k {item}
      nestor wait --all && nestor stop
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


def run_verb() -> int:
    _fill_closed_streams()
    warnings.simplefilter("default", NestorWarning)  # each once, whatever PYTHONWARNINGS says
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return nestor.main(prog_name="nestor", standalone_mode=False) or 0
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        cause = " ".join(error.format_message().split()).rstrip(".")
        verb = context.command_path if context else "nestor"
        say(f"{cause[:1].lower()}{cause[1:]}; see `{verb} --help`")
    except StoppedError as error:
        say(str(error))
        return WORK_LEFT
    except NestorError as error:
        say(str(error))
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        _discard_output()
    return REFUSED


def _fill_closed_streams() -> None:
    """After `nestor run <&-`, the first socket that is opened would pass for standard input."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest one that is free
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))


def _discard_output() -> None:
    """If stdout is what failed, Python would report it again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _die_of(number: signal.Signals) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the signal is blocked
