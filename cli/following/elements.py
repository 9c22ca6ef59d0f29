"""The single runs that ids and filters choose, in an instance and its children, and their output.

It works on a session, since a client neither searches children nor skips to the end of output.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import click

from nestor.api import JobStatus, Output
from nestor.api._requests import listing
from nestor.api._requests.logs import read_logs
from nestor.api._transport.finding import find_instance
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import BlockingWaiter, finish, iterate
from nestor.cli.options.common import target
from nestor.protocol.errors import NoInstanceError
from nestor.protocol.ids import split_path
from nestor.protocol.states import STATES


def open_session() -> Session:
    """With the instance that the user means, until the verb ends."""
    uri, path = target()
    root = Session(BlockingWaiter(), *find_instance(uri))
    click.get_current_context().call_on_close(root.close)
    return finish(root.walk(path or ""))


def find_elements(
    session: Session, jobs: Sequence[str], state: str | None, name: str | None
) -> list[JobStatus]:
    """Among `jobs`, or among all. Those inside children come last."""
    states = listing.read_states(state) or STATES
    if not jobs:
        return list(_search(session, "", states, name))
    found = finish(listing.select(session, jobs, states=states, name=name, expand=True))
    for job in finish(listing.look_up(session, [job for job in jobs if "_" not in job])):
        if job.is_child:
            path, number = split_path(job.id)
            parent = finish(session.walk(path))
            found += _search_child(parent, int(number), f"{job.id}/", states, name)
    return found


def _search(
    session: Session, prefix: str, states: Sequence[str], name: str | None
) -> Iterator[JobStatus]:
    for job in finish(
        listing.search(session, overview=False, states=states, name=name, expand=True)
    ):
        job.id = prefix + job.id
        yield job
    for child in finish(listing.count(session))["children"]:
        yield from _search_child(session, int(child), f"{prefix}{child}/", states, name)


def _search_child(
    parent: Session, job: int, prefix: str, states: Sequence[str], name: str | None
) -> Iterator[JobStatus]:
    child = parent.relative(parent.state_dir.child(job))
    if child.state_dir.database.exists():
        with suppress(NoInstanceError):  # it never opened, and so ran nothing
            yield from _search(child, prefix, states, name)


def read_output(
    session: Session, job: str, *, attempt: int | None = None, last_bytes: int | None = None
) -> Iterator[Output]:
    return iterate(read_logs(session, job, False, attempt, last_bytes))
