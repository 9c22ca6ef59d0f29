"""The jobs and attempts of one instance, a page at a time, for a report or a replay.

They come through a session, since only its leader may read the database of a live instance.
"""

from collections.abc import Iterator

from nestor.api._transport.session import Session
from nestor.api._transport.waiters import finish
from nestor.protocol import operations
from nestor.protocol.errors import StoppedError
from nestor.protocol.replies import Run, Submission, Usage
from nestor.protocol.requests import R, Request
from nestor.protocol.spec import JobSpec, unpack_spec

JobPage = list[tuple[Submission, JobSpec]]


def ask(session: Session, request: Request[R]) -> R:
    try:
        return finish(session.ask(request))
    except StoppedError:  # it ended with the request on its way, and its directory answers now
        return finish(session.ask(request))


def usage(session: Session) -> Usage:
    reply = ask(session, operations.resources())
    assert not isinstance(reply, str)  # only a format makes it text
    return reply


def job_pages(session: Session) -> Iterator[JobPage]:
    """The jobs that have not been purged, by id. No page is empty."""
    start: int | None = 0
    while start is not None:
        page = ask(session, operations.submissions(start=start))
        specs = {digest: unpack_spec(blob) for digest, blob in page["specs"]}
        if jobs := [(row, specs[row.spec]) for row in page["rows"]]:
            yield jobs
        start = page["next"]


def runs_between(session: Session, first_job: int, last_job: int) -> Iterator[Run]:
    """By job, position and number."""
    after = first_job, -1, 0
    while rows := ask(session, operations.runs(after=after, last_job=last_job)):
        after = rows[-1][:3]
        yield from rows
