import sys
from pathlib import Path

import click

from nestor.cli.options.common import Verb, json_option, target
from nestor.cli.terminal.display import print_json, say, tally

_DEFAULT_FILE = Path("nestor-report.html")


@click.command(cls=Verb)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path),
    help=f"Where the page goes; - is stdout. Default: {_DEFAULT_FILE}.",
)
@click.option("--text", "as_text", is_flag=True, help="Print the report as text, without charts.")
@json_option
def report(output: Path | None, as_text: bool, as_json: bool) -> None:
    """Write a page about a run: failures, requests against use, and charts.

    The instance may be live or have ended. Its children are included. With --text or --json, the
    report is printed, and a page is written only if --output names a file.

    \b
    Examples:
      nestor report --text
      nestor report --uri campaign -o campaign.html
    """
    from nestor import simulator  # here, so that `nestor --help` does not pay for it

    is_stdout = output == Path("-")
    if as_text and as_json:
        raise click.UsageError("--text and --json both go to stdout; choose one")
    printed = "text" if as_text else "JSON" if as_json else None
    if is_stdout and printed:
        raise click.UsageError(f"the page and the {printed} cannot both go to stdout; name a file")
    if output and not output.parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for {output.name}")
    uri, path = target()
    summary = simulator.read_report(uri, path=path)
    if output or not printed:
        page = simulator.report_page(summary).encode()
        if is_stdout:
            sys.stdout.buffer.write(page)
        else:
            (output := output or _DEFAULT_FILE).write_bytes(page)
            say(f"wrote {output}: {tally(summary.elements) or 'no jobs'}")
    if as_json:
        print_json(summary.to_json())
    elif as_text:
        from nestor.cli.terminal.report_text import report_text

        print(report_text(summary))
