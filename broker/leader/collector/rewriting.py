"""Writing the files that an array's elements share anew, from the elements that have ended."""

from dataclasses import dataclass, field
from functools import partial

from nestor.broker.core.elements import Elements
from nestor.broker.leader.collector.chains import Chain, copy_whole, empty
from nestor.broker.leader.leader import Leader
from nestor.protocol.errors import NestorError
from nestor.protocol.states import ACTIVE
from nestor.storage.jobs import queries


@dataclass(eq=False)
class SharedFiles:
    job: int
    elements: Elements
    is_current: bool = False  # they have been written anew, or that has failed
    written: set[bytes] = field(default_factory=set)  # the paths that hold nothing outdated
    failure: str | None = None


async def rewrite(leader: Leader, files: SharedFiles) -> None:
    job, elements = files.job, files.elements
    start: int | None = 0
    try:
        await leader.journal.flush()
        while start is not None and not files.failure:
            query = partial(queries.outputs, job=str(job), start=start, skip=True)
            page = await leader.journal.read(query)
            start, chains, fresh = page["next"], [], set()
            for _, position, state, number, _, parts, _ in page["elements"]:
                if state not in ACTIVE and number and position < elements.size:
                    paths = elements.paths(job, position, number)
                    shared = {stream: paths[stream] for stream in elements.shared_streams}
                    fresh |= set(shared.values()) - files.written
                    chains += [Chain(shared, *part[:3]) for part in parts if part[1]]
            files.written |= fresh
            failures = await empty(fresh) or await copy_whole(leader, chains)
            files.failure = next(iter(failures.values()), None)
    except NestorError as error:
        files.failure = str(error)
    files.is_current = True
