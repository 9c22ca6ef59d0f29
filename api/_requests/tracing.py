"""A job's story: its events, merged with the instance's and with what the brokers noted."""

import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from nestor.api._requests.following import events, selects
from nestor.api._transport.session import Session
from nestor.api.records import Event
from nestor.protocol import operations
from nestor.protocol.formats.hostlist import expand
from nestor.protocol.ids import JobId, parse_id
from nestor.storage.broker_log import read_notes

_LATER_SECONDS = 1.0  # for which the instance is still of interest after a job's last event
_Nearby = tuple[Event, str | None]  # with the node, if it matters only to the jobs that ran there


async def trace(session: Session, job: str | None) -> AsyncIterator[Event]:
    if job is None:
        context = await session.waiter.offload(lambda: _notes(session.state_dir.logs, bool))
        story = _merge(events(session, None, False), [(event, None) for event, _ in context], False)
        async for event in story:
            yield event
        return
    session, prefix, local = await session.locate(job)
    target = parse_id(local)
    (record,) = (await session.ask(operations.status(jobs=[target.job])))["jobs"]
    context = await session.waiter.offload(
        lambda: _notes(session.state_dir.logs, lambda noted: _concerns(target, noted))
    )
    context += [(event, None) async for event in _instance_events(session)]
    context = [each for each in context if each[0].time >= record["submitted_at"] or each[0].job]
    if target.selection:
        context += [(event, None) async for event in _in_workers(session, local)]
    has_ended = record["ended_at"] is not None
    async for event in _merge(events(session, local, False), context, has_ended):
        yield event._replace(job=event.job and prefix + event.job)


def _notes(directory: Path, is_wanted: Callable[[str], bool]) -> list[_Nearby]:
    """The notes about no job in particular, and those about the jobs that are wanted."""
    names = {path.name.removesuffix(".1") for path in directory.glob("*.log*")}
    return [
        (
            Event(note.time, note.job, note.kind, f"{note.node}: {note.detail}"),
            note.node if name.startswith("node-") and note.job is None else None,
        )
        for name in sorted(names - {"supervisor.log"})  # which has COMMAND's output, as it came
        for note in read_notes(directory / name)
        if note.job is None or is_wanted(note.job)
    ]


def _concerns(target: JobId, noted: str) -> bool:
    job, _, index = noted.partition("_")
    if int(job) != target.job:
        return False
    return not (index and target.selection) or selects(target.selection, int(index))


async def _instance_events(session: Session) -> AsyncIterator[Event]:
    cursor = 0
    while (page := await session.ask(operations.events(after=cursor, of_instance=True)))["events"]:
        cursor = page["cursor"]
        for at, _, _, kind, detail in page["events"]:
            yield Event(at, None, kind, detail)


async def _in_workers(session: Session, elements: str) -> AsyncIterator[Event]:
    """What a fan-out's workers know of these elements, under the ids that they have here."""
    job = elements.partition("_")[0]
    async for page in session.pages(operations.elements(job=elements)):
        ids = [record["id"] for record in page["jobs"]]
        for worker, part in session.delegations(zip(ids, page["runners"], strict=True)):
            async for event in trace(worker, part):
                if event.job is None:
                    yield event
                elif index := event.job.partition("_")[2]:
                    yield event._replace(job=f"{job}_{index}")


async def _merge(
    own: AsyncIterator[Event], context: list[_Nearby], has_ended: bool
) -> AsyncIterator[Event]:
    """In order of time. An array may have millions of events, so they are not held."""
    waiting = deque(sorted(context, key=lambda nearby: nearby[0].time))
    nodes: set[str | None] = {None}  # where the job has run so far
    last_time = -math.inf
    async for event in own:
        while waiting and waiting[0][0].time < event.time:
            nearby, node = waiting.popleft()
            if node in nodes:
                yield nearby
        if event.kind == "started" and event.detail and " " not in event.detail:
            nodes.update(expand(event.detail))
        last_time = event.time
        yield event
    until = last_time + _LATER_SECONDS if has_ended else math.inf
    for nearby, node in waiting:
        if nearby.job or (node in nodes and nearby.time <= until):
            yield nearby
