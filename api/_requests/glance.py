"""An instance and its running children at one moment: what `nestor top` draws."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from nestor.api._requests.listing import as_json
from nestor.api._transport.session import Session
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, StoppedError
from nestor.protocol.replies import Glanced
from nestor.protocol.requests import Reply

MOST_CHILDREN = 32  # that one glance asks, the nearest first
_CHILD_PATIENCE_SECONDS = 1.0
_POLL_SECONDS = 0.005


@dataclass
class JobGlance:
    id: str
    name: str
    state: str
    reason: str | None
    counts: dict[str, int] | None  # of an array's elements
    resources: dict[str, float]  # what it holds if it runs, else what one element asks for
    nodes: str | None  # a hostlist
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    expected_start: float | None
    time_limit: float | None
    is_child: bool
    child: "Glance | None" = None  # if it runs, and was asked, and answered in time


@dataclass
class Glance:
    at: float  # by the leader's clock
    info: dict[str, Any]
    total: dict[str, float]  # by pool
    free: dict[str, float]
    edges: list[dict[str, Any]]  # the fullest of those with a bandwidth, as `resources` has them
    edge_count: int
    jobs: dict[str, int]  # by state
    elements: dict[str, int]
    running: list[JobGlance]
    queue: list[JobGlance]  # by priority and arrival; then those that wait for something else
    ended: list[JobGlance]  # the latest first

    @property
    def is_live(self) -> bool:
        return self.info["pid"] is not None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def instance_name(info: Mapping[str, Any]) -> str:
    """Its root's directory and the way down from there, as in `campaign/12/3`."""
    folders = info["state_dir"].split("/")  # …/campaign/children/12/children/3
    return "/".join(folders[-1 - 2 * info["depth"] :: 2])


async def glance(session: Session, limit: int) -> Glance:
    try:
        reply = await session.ask(operations.glance(limit=limit))
    except StoppedError:  # it ended with the request on its way
        reply = await session.ask(operations.glance(limit=limit))
    root = _from_reply(reply, prefix="")
    level, budget = [(session, root)], MOST_CHILDREN
    while level:
        children = [
            (parent.relative(parent.state_dir.child(int(job.id.rpartition("/")[2]))), job)
            for parent, seen in level
            for job in seen.running
            if job.is_child
        ][:budget]
        budget -= len(children)
        await _ask_children(session, children, limit)
        level = [(child, job.child) for child, job in children if job.child]
    return root


async def _ask_children(
    session: Session, children: Sequence[tuple[Session, JobGlance]], limit: int
) -> None:
    """All at once, and without waiting long: one that hangs must not hide the rest."""
    asked: list[tuple[JobGlance, list[Reply]]] = []
    for child, job in children:
        with suppress(NestorError):
            if connection := await child.connect():
                inbox: list[Reply] = []
                connection.send(operations.glance(limit=limit), inbox.append)
                asked.append((job, inbox))
    deadline = time.monotonic() + _CHILD_PATIENCE_SECONDS
    while not all(inbox for _, inbox in asked) and time.monotonic() < deadline:
        await session.waiter.sleep(_POLL_SECONDS)
    for job, inbox in asked:
        if inbox and inbox[0].error is None:
            job.child = _from_reply(inbox[0].body, prefix=f"{job.id}/")


def _from_reply(reply: Glanced, prefix: str) -> Glance:
    fields = as_json(reply)
    for kind in "running", "queue", "ended":
        fields[kind] = [JobGlance(**job | {"id": prefix + job["id"]}) for job in fields[kind]]
    return Glance(**fields)
