import sys
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from nestor.api import Client
from nestor.cli.display import print_json_list
from nestor.cli.output import both_streams, copy_output, label_option
from nestor.cli.verb import Verb, instance, json_option


@click.command(cls=Verb)
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("--stderr", is_flag=True, help="Print only the job's stderr, on stdout.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Default: the latest.")
@label_option
@json_option
def logs(
    job: str, follow: bool, stderr: bool, attempt: int | None, label: bool, as_json: bool
) -> None:
    """Print a job's output.

    Its stdout goes to stdout and its stderr to stderr. The elements of an array come in order.
    With --json, each element's record comes with its "stdout" and "stderr".

    \b
    Examples:
      nestor logs --follow 12
      nestor logs --stderr --attempt 1 12_7
      nestor logs 12 --json > sweep.json
    """
    client = instance()
    if as_json:
        if follow:
            client.wait(job)
        print_json_list(_records_with_output(client, job, attempt))
    else:
        files = {"stderr": sys.stdout.buffer} if stderr else both_streams()
        copy_output(client.logs(job, follow=follow, attempt=attempt), files, label=label)


def _records_with_output(client: Client, job: str, attempt: int | None) -> Iterator[dict[str, Any]]:
    """Both come in the order of the elements, so only one element's output is held at a time."""
    records = client.status(job, expand=True)
    outputs = groupby(client.logs(job, attempt=attempt), key=lambda piece: piece.job)
    upcoming = next(outputs, None)
    for record in records:
        streams = {"stdout": bytearray(), "stderr": bytearray()}
        if upcoming and upcoming[0] == record.id:
            for piece in upcoming[1]:
                streams.setdefault(piece.stream, bytearray()).extend(piece.data)
            upcoming = next(outputs, None)
        texts = {name: data.decode(errors="surrogateescape") for name, data in streams.items()}
        yield record.to_json() | texts
