"""The options that describe a job. They go to the API as typed, which reads and checks them."""

import os
from collections.abc import Callable
from typing import Any

import click
from click import option

from nestor.cli.options.common import CommandVerb, given, together
from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.directives import script_options
from nestor.protocol.formats.input_files import naming


def _number_or_placeholder(convert: Callable[[str], float], kind: str) -> Callable[[str], Any]:
    def read(text: str) -> float | str:
        try:
            return text if "{" in text else convert(text)
        except ValueError:
            raise click.BadParameter(f"{text!r} is not {kind}") from None

    return read


_COUNT = _number_or_placeholder(int, "a whole number")
_SHARE = _number_or_placeholder(float, "a number")

size_options = together(
    option(
        "-N", "--nodes", type=_COUNT, metavar="N", help="Nodes. Alone: whole ones, a task each."
    ),
    option("-n", "--tasks", type=_COUNT, metavar="N", help="Tasks (processes). Default: 1."),
    option("--tasks-per-node", type=_COUNT, metavar="N", help="The most tasks on one node."),
    option("-c", "--cores-per-task", type=_COUNT, metavar="N", help="Cores a task. Default: 1."),
    option("-g", "--gpus-per-task", type=_SHARE, metavar="N", help="GPUs a task, or a fraction."),
    option("--gpus-per-node", type=_COUNT, metavar="N", help="GPUs that a node's tasks share."),
    option("--mem", metavar="SIZE", help="Memory a node, such as 4G."),
    option("--mem-per-task", metavar="SIZE", help="Memory a task."),
    option("--io", multiple=True, metavar="[FS=]RATE", help="The job's file system bandwidth."),
    option(
        "-r",
        "--resource",
        "resources",
        multiple=True,
        metavar="NAME=AMOUNT",
        help="Any pool: a task's share of one on the node, else the job's.",
    ),
    option("--exclusive", is_flag=True, help="Whole nodes, with their GPUs and pools."),
    option("--requires", multiple=True, metavar="PROPERTY", help="Of each node; ^NAME forbids."),
)

limit_options = together(
    option("-t", "--time-limit", metavar="TIME", help="90s, 1.5h, 1:30:00, 2-12, or minutes."),
    option("--priority", type=_COUNT, metavar="N", help="Higher goes first. Default: 0."),
    option("--deadline", metavar="WHEN", help="When it should end, for the edf scheduler."),
    option("--retries", type=int, metavar="N", help="Reruns after a failure or a timeout."),
)

max_running_option = option(
    "--max-running", type=int, metavar="N", help="The most elements that run at once."
)

array_options = together(
    option("--array", metavar="RANGE", help="An element an index: 1-1000[:STEP][%MAX_RUNNING]."),
    option("--each-line", metavar="FILE", help="An element a line, as {item}; - reads stdin."),
    option("--each-row", metavar="CSV", help="An element a row, with each {column} of the header."),
    option(
        "--commands", "each_command", metavar="FILE", help="An element a line, which bash runs."
    ),
    option("--max-failures", type=int, metavar="N", help="Give up the array after N failures."),
    max_running_option,
    option("--fan-out", metavar="WIDTHS", help="Spread the array over a tree of children: 4x2."),
)

job_options = together(
    size_options,
    option("--once", is_flag=True, help="Reserve it all but start one process, as for mpirun."),
    limit_options,
    option(
        "-d",
        "--dependency",
        multiple=True,
        metavar="KIND:ID",
        help="KIND is afterok, afterany, afternotok, afterstart or aftercorr.",
    ),
    option("--begin", metavar="WHEN", help="Start no earlier: +10m, 18:00 or an ISO date."),
    option("--signal", metavar="NAME@TIME", help="Warn before the end, such as USR1@60s."),
    option("--preemptible", is_flag=True, help="A job of higher priority may evict it."),
    option("--hold", is_flag=True, help="Wait for `nestor release`."),
    option("--name", metavar="NAME", help="A name to show and to filter by."),
    option("--key", metavar="KEY", help="An identity: submitting it again gives the same job."),
    option(
        "--env", multiple=True, metavar="RULE", help="NAME=VALUE sets, GLOB keeps, -GLOB drops."
    ),
    option("--cwd", metavar="DIR", help="Where tasks start. Default: here."),
    option("--input", metavar="FILE", help="Standard input."),
    option("-o", "--output", metavar="FILE", help="Standard output. Default: kept for `logs`."),
    option("-e", "--error", metavar="FILE", help="Standard error."),
    option(
        "--open-mode",
        type=click.Choice(["truncate", "append"]),
        help="Whether -o and -e replace their files, which is the default, or add to them.",
    ),
    option("--capture-script", is_flag=True, help="Run the script as it is now, even if edited."),
    option("--jobspec", metavar="FILE", help="Read a Flux version 1 jobspec (YAML or JSON)."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[--] COMMAND..."),
)

plugin_options = together(
    option("--scheduler", metavar="PLUGIN", help="Who goes next: NAME[:key=value,…]."),
    option("--placement", metavar="PLUGIN", help="Where it goes."),
    option("--predictor", metavar="PLUGIN", help="How long it will take."),
)

ignore_failures_option = option(
    "--ignore-failures", is_flag=True, help="Exit with 0 even if jobs fail or time out."
)

child_options = together(
    plugin_options,
    ignore_failures_option,
    option("--elastic", metavar="MIN:MAX", help="Resize with the work: nodes if -N, else tasks."),
)


class JobVerb(CommandVerb):
    """A verb that also takes options from its script's `#NESTOR` lines. The command line wins."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        script = self._program_in(ctx, args)
        if not (script and (directives := script_options(script))):
            return super().parse_args(ctx, args)
        with naming(f"{script}: #NESTOR"):
            self._check(ctx, directives)
        rest = super().parse_args(ctx, ["--capture-script", *directives, *args])
        # A directive may name another directory, or the script may be named without ./
        ctx.params["command"] = (os.path.abspath(script), *ctx.params["command"][1:])
        return rest

    def _program_in(self, context: click.Context, args: list[str]) -> str | None:
        found = self.make_parser(context).parse_args(list(args))[0]
        command, cwd = found.get("command"), found.get("cwd")
        if not isinstance(command, tuple) or not command:
            return None
        folder = cwd if isinstance(cwd, str) and "{" not in cwd else ""
        return os.path.join(os.path.expanduser(folder), command[0])

    def _check(self, context: click.Context, directives: list[str]) -> None:
        trial = click.Context(self, context.parent, context.info_name)
        try:
            super().parse_args(trial, list(directives))
        except click.UsageError as error:
            raise RefusedError(error.format_message()) from None
        if trial.params["command"] or "--" in directives:
            stray = (*trial.params["command"], "--")[0]
            raise RefusedError(f"{stray!r} is not an option; quote a value that has spaces")


def job_request(options: dict[str, Any], *, needs_command: bool = True) -> dict[str, Any]:
    """The keywords for `Client.submit`: those of the jobspec, if any, under those given."""
    request = given(options)
    if path := request.pop("jobspec", None):
        from nestor.cli.options.jobspec_option import over_jobspec

        request = over_jobspec(path, request)
    if "each_command" in request:
        request.setdefault("command", [])
    if needs_command and "command" not in request:
        raise click.UsageError("missing COMMAND, the program to run and its arguments")
    return request
