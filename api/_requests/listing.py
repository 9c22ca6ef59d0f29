"""The status of jobs, gathered page by page."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from typing import TYPE_CHECKING, Any, Final

from nestor.api._transport.session import Session
from nestor.api.records import JobStatus
from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.ids import parse_id, split_path
from nestor.protocol.states import STATES

if TYPE_CHECKING:
    from nestor.protocol.replies import JobRecord, Usage

IDS_A_REQUEST = 1000
_DETAILS: Final = (
    "reason",
    "exit_code",
    "signal",
    "attempts",
    "nodes",
    "started_at",
    "ended_at",
    "cpu_seconds",
    "max_rss_bytes",
)


def read_states(state: str | Sequence[str] | None) -> list[str]:
    """From a state, several with commas between them, or a list."""
    words = [state] if isinstance(state, str) else state or ()
    states = [name.strip().lower() for word in words for name in word.split(",")]
    for name in states:
        if name not in STATES:
            raise RefusedError(f"{name!r:.40} is not a state; choose from {', '.join(STATES)}")
    return states


async def search(
    session: Session, *, overview: bool, states: Sequence[str], name: str | None, expand: bool
) -> list[JobStatus]:
    pages = session.pages(
        operations.status(overview=overview, states=states, of_elements=expand, name=name)
    )
    found = [JobStatus.from_record(record) async for page in pages for record in page["jobs"]]
    return await _expand(session, found, states) if expand else found


async def look_up(session: Session, jobs: Sequence[str]) -> list[JobStatus]:
    """In the order given. An id that names several elements gives a status for each."""
    found = []
    for (path, partial), run in groupby(jobs, lambda job: (split_path(job)[0], "_" in job)):
        if partial:
            for job in run:
                found += await _elements(session, job, STATES)
            continue
        numbers = [parse_id(split_path(job)[1]).job for job in run]
        instance, prefix = await session.walk(path), path and f"{path}/"
        for start in range(0, len(numbers), IDS_A_REQUEST):
            page = await instance.ask(
                operations.status(jobs=numbers[start : start + IDS_A_REQUEST])
            )
            found += [JobStatus.from_record(record, prefix) for record in page["jobs"]]
    return found


async def select(
    session: Session, jobs: Sequence[str], *, states: Sequence[str], name: str | None, expand: bool
) -> list[JobStatus]:
    found = [s for s in await look_up(session, jobs) if name is None or fnmatchcase(s.name, name)]
    if expand:
        found = await _expand(session, found, states)
    return [status for status in found if status.state in states]


async def _expand(
    session: Session, found: list[JobStatus], states: Sequence[str]
) -> list[JobStatus]:
    expanded = []
    for status in found:
        expanded += await _elements(session, status.id, states) if status.counts else [status]
    return expanded


async def _elements(session: Session, job: str, states: Sequence[str]) -> list[JobStatus]:
    instance, prefix, local = await session.locate(job)
    records = await _element_records(instance, local, states)
    return [JobStatus.from_record(record, prefix) for record in records]


async def _element_records(session: Session, job: str, states: Sequence[str]) -> "list[JobRecord]":
    """Of an element that a worker ran, only that worker has the details."""
    records: list[JobRecord] = []
    async for page in session.pages(operations.elements(job=job, states=states)):
        by_index = {record.get("index"): record for record in page["jobs"]}
        ids = [record["id"] for record in page["jobs"]]
        for worker, part in session.delegations(zip(ids, page["runners"], strict=True)):
            for theirs in await _element_records(worker, part, STATES):
                for key in _DETAILS:
                    by_index[theirs["index"]][key] = theirs[key]
        records += page["jobs"]
    return records


async def count(session: Session) -> dict[str, Any]:
    counts = await session.ask(operations.counts(children=session.children()))
    return {**counts, "children": [str(job) for job in counts["children"]]}


async def usage(session: Session) -> "Usage":
    reply = await session.ask(operations.resources())
    assert not isinstance(reply, str)  # only a format makes it text
    return reply


async def describe_tree(session: Session, path: str = "") -> dict[str, Any]:
    counts = await count(session)
    children = []
    for job in session.children():
        child = session.relative(session.state_dir.child(job))
        if await child.connect() or child.state_dir.database.exists():
            children.append(await describe_tree(child, f"{path}/{job}".lstrip("/")))
    return {
        "path": path,
        "info": as_json(await session.ask(operations.info())),
        "resources": as_json((await usage(session))["total"]),
        "counts": counts,
        "children": children,
    }


def as_json(value: Any) -> Any:
    """Lists in place of the tuples that come off the wire."""
    if isinstance(value, dict):
        return {key: as_json(inner) for key, inner in value.items()}
    return [as_json(inner) for inner in value] if isinstance(value, tuple | list) else value
