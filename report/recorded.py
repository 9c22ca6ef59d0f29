"""The jobs and attempts of one instance, a page at a time, for a report or a replay.

They come through a session, since only its leader may read the database of a live instance.
"""

from collections.abc import Iterator
from typing import Any

from nestor.api._transport.session import Session
from nestor.api._transport.waiters import finish
from nestor.protocol.errors import StoppedError
from nestor.protocol.spec import JobSpec, unpack_spec
from nestor.storage.jobs.runs import Run, Submission

JobPage = list[tuple[Submission, JobSpec]]


def ask(session: Session, operation: str, **arguments: Any) -> Any:
    try:
        return finish(session.ask(operation, **arguments))
    except StoppedError:  # it ended with the request on its way, and its directory answers now
        return finish(session.ask(operation, **arguments))


def job_pages(session: Session) -> Iterator[JobPage]:
    """The jobs that have not been purged, by id. No page is empty."""
    start = 0
    while start is not None:
        page = ask(session, "submissions", start=start)
        specs = {digest: unpack_spec(blob) for digest, blob in page["specs"]}
        if jobs := [(row, specs[row.spec]) for row in map(Submission._make, page["rows"])]:
            yield jobs
        start = page["next"]


def runs_between(session: Session, first_job: int, last_job: int) -> Iterator[Run]:
    """By job, position and number."""
    after = first_job, -1, 0
    while rows := ask(session, "runs", after=after, last_job=last_job):
        after = rows[-1][:3]
        yield from map(Run._make, rows)
