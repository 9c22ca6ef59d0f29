import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import click

from nestor.api import JobStatus, Output
from nestor.api._requests import listing
from nestor.api._transport.waiters import finish
from nestor.cli.following.elements import find_elements, open_session, read_output
from nestor.cli.following.output import (
    both_streams,
    copy_output,
    copy_with_heading,
    label_option,
    last_lines,
)
from nestor.cli.options.common import Verb, instance, json_option
from nestor.cli.options.selection import name_option, state_option
from nestor.cli.terminal.display import print_json_list, say, shortened
from nestor.protocol.outputs import by_job, read_each
from nestor.protocol.states import STATES

# How much of each stream --tail reads: so much, and more for each line that is asked for.
_TAIL_BYTES, _TAIL_BYTES_A_LINE = 64 * 2**10, 2**10

_Outputs = Iterator[Iterator[Output]]


@click.command(cls=Verb)
@click.argument("job", required=False)
@state_option
@name_option
@click.option("--tail", type=click.IntRange(1, 10**9), metavar="N", help="Only the last N lines.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("--stderr", is_flag=True, help="Print only the job's stderr, on stdout.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Default: the latest.")
@label_option
@json_option
def logs(
    job: str | None,
    state: str | None,
    name: str | None,
    tail: int | None,
    follow: bool,
    stderr: bool,
    attempt: int | None,
    label: bool,
    as_json: bool,
) -> None:
    """Print a job's output.

    Its stdout goes to stdout and its stderr to stderr. The elements of an array come in order.
    With --json, each element's record comes with its "stdout" and "stderr".

    --state and --name choose among the elements of JOB, or among all jobs, also inside children.
    Each one's output then has a heading.

    \b
    Examples:
      nestor logs --follow 12
      nestor logs --state failed,timeout --tail 20
      nestor logs --stderr --attempt 1 12_7
      nestor logs 12 --json > sweep.json
    """
    is_filtered = bool(state or name)
    if not (job or is_filtered):
        raise click.UsageError("no job is named; give an id, --state or --name")
    if follow and (is_filtered or tail):
        raise click.UsageError("--follow prints all of one JOB; drop --state, --name and --tail")
    files = {"stderr": sys.stdout.buffer} if stderr else both_streams()
    if job and not (is_filtered or tail or as_json):
        copy_output(instance().logs(job, follow=follow, attempt=attempt), files, label=label)
        return
    if job and follow:
        instance().wait(job)
    records, outputs = _read(job, state, name, attempt, tail)
    if as_json:
        print_json_list(map(_with_output, records, outputs))
        return
    for record, pieces in zip(records, outputs, strict=True):
        if not label and (is_filtered or len(records) > 1):
            copy_with_heading(_heading(record), pieces, files)
        else:
            copy_output(pieces, files, label=label, with_ids=is_filtered)
    if not records:
        say("no job that has started matches; `nestor status --all` lists the jobs")


def _read(
    job: str | None, state: str | None, name: str | None, attempt: int | None, tail: int | None
) -> tuple[list[JobStatus], _Outputs]:
    """The elements, and the output of each, of which only one is held at a time."""
    session = open_session()
    last_bytes = tail and _TAIL_BYTES + tail * _TAIL_BYTES_A_LINE
    read = partial(read_output, session, attempt=attempt, last_bytes=last_bytes)
    if job and not (state or name):
        records = finish(listing.select(session, [job], states=STATES, name=None, expand=True))
        outputs = by_job(read(job), [record.id for record in records])
    else:
        found = find_elements(session, [job] if job else [], state, name)
        records = [record for record in found if record.attempts >= (attempt or 1)]
        outputs = read_each(read, (record.id for record in records))
    return records, (last_lines(pieces, tail) for pieces in outputs) if tail else outputs


def _heading(record: JobStatus) -> str:
    row = [f"{column}={value}" for column, value in (record.row or {}).items()]
    what = " ".join([record.name, *(row or [record.item or ""])]).rstrip()
    outcome = ", ".join(filter(None, [record.state, record.reason]))
    return f"{record.id} {shortened(what, 100)}: {outcome}"


def _with_output(record: JobStatus, pieces: Iterable[Output]) -> dict[str, Any]:
    streams = {"stdout": bytearray(), "stderr": bytearray()}
    for piece in pieces:
        streams.setdefault(piece.stream, bytearray()).extend(piece.data)
    texts = {name: data.decode(errors="surrogateescape") for name, data in streams.items()}
    return record.to_json() | texts
