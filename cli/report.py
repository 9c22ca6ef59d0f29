import sys
from pathlib import Path

import click

from nestor.cli.display import print_json, say, tally
from nestor.cli.verb import Verb, json_option, target

_DEFAULT_FILE = Path("nestor-report.html")


@click.command(cls=Verb)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path),
    help=f"Where the page goes; - is stdout. Default: {_DEFAULT_FILE}.",
)
@json_option
def report(output: Path | None, as_json: bool) -> None:
    """Write a page about a run: failures, requests against use, and charts.

    The instance may be live or have ended. Its children are included. With --json, the figures are
    printed, and a page is written only if --output names a file.

    \b
    Examples:
      nestor report
      nestor report --uri campaign -o campaign.html
    """
    from nestor import simulator  # here, so that `nestor --help` does not pay for it

    is_stdout = output == Path("-")
    if is_stdout and as_json:
        raise click.UsageError("the page and the JSON cannot both go to stdout; name a file")
    if output and not output.parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for {output.name}")
    uri, path = target()
    summary = simulator.read_report(uri, path=path)
    if output or not as_json:
        page = simulator.report_page(summary).encode()
        if is_stdout:
            sys.stdout.buffer.write(page)
        else:
            (output := output or _DEFAULT_FILE).write_bytes(page)
            say(f"wrote {output}: {tally(summary.elements) or 'no jobs'}")
    if as_json:
        print_json(summary.to_json())
