"""Writing the files that an array's elements share anew, from the elements that have ended."""

from functools import partial

from nestor.broker.core.model.job import SharedFiles, Template
from nestor.broker.leader.collector.chains import Chain, copy_whole, empty
from nestor.broker.leader.loop import Leader
from nestor.protocol.errors import NestorError
from nestor.protocol.states import ACTIVE
from nestor.storage.jobs import queries


async def rewrite(leader: Leader, job: int, template: Template, files: SharedFiles) -> None:
    """`files` learns which paths are now current, and what went wrong."""
    start: int | None = 0
    try:
        await leader.commit()
        while start is not None and not files.failure:
            query = partial(queries.outputs, job=str(job), start=start, skip=True)
            page = await leader.journal.read(query)
            start, chains, fresh = page["next"], [], set()
            for _, position, state, number, _, parts, _ in page["elements"]:
                if state not in ACTIVE and number and position < template.size:
                    paths = template.paths(job, position, number)
                    shared = {stream: paths[stream] for stream in template.shared_streams}
                    fresh |= set(shared.values()) - files.current
                    chains += [Chain(shared, *part[:3]) for part in parts if part[1]]
            files.current |= fresh
            failures = await empty(fresh) or await copy_whole(leader, chains)
            files.failure = next(iter(failures.values()), None)
    except NestorError as error:
        files.failure = str(error)
