"""The client's methods. `Client` runs these same coroutines without an event loop."""

import warnings
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, Unpack

from nestor.api import elastic
from nestor.api._requests import listing
from nestor.api._submit import submitting
from nestor.api._submit.spec_fields import read_changes, read_instance_options
from nestor.api._transport.finding import Uri, enclosing_job, find_instance, is_command_of
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import LoopWaiter, Waiter
from nestor.api._values.values import to_list, to_seconds, to_signal
from nestor.api.options import (
    Changes,
    ChildOptions,
    Command,
    JobOptions,
    JobRef,
    StartOptions,
    id_of,
)
from nestor.api.records import Event, JobStatus, Output, Purged, Stream
from nestor.protocol import operations
from nestor.protocol.errors import NoInstanceError, RefusedError
from nestor.protocol.formats.hostlist import expand as expand_hostlist
from nestor.protocol.requests import Request
from nestor.protocol.spec import ChildSpec
from nestor.protocol.states import FAILED, STATES, TIMEOUT, WORST_FIRST

if TYPE_CHECKING:
    import networkx

    from nestor.api._requests.glance import Glance
    from nestor.api._requests.starting import Supervisor
    from nestor.api.kvs import AsyncKvs
    from nestor.api.workflow import Workflow

    class _Control(Protocol):
        def __call__(
            self, *, jobs: operations.Ids, state: str | None, name: str | None
        ) -> Request[list[str]]: ...


States = str | Sequence[str] | None

_STDIN_BYTES = 2**18


class AsyncClient:
    """A client for asyncio. Get one from `AsyncClient.connect` or `AsyncClient.start`."""

    def __init__(self, session: Session, supervisor: "Supervisor | None" = None) -> None:
        self._session = session
        self._supervisor = supervisor
        self.exit_status: int | None = None  # of an instance that it started, once that has ended

    @classmethod
    async def connect(cls, uri: Uri | None = None, *, path: str | None = None) -> "AsyncClient":
        """Connect to the instance that the command line would, or to its relative at `path`."""
        return await connect_with(LoopWaiter(), uri, path)

    @classmethod
    async def start(cls, **options: Unpack[StartOptions]) -> "AsyncClient":
        """Start an instance whose COMMAND is this program."""
        return await start_with(LoopWaiter(), options)

    @property
    def uri(self) -> str:
        return self._session.uri

    @cached_property
    def kvs(self) -> "AsyncKvs":
        """The instance's key-value store."""
        from nestor.api.kvs import AsyncKvs  # most commands do without it

        return AsyncKvs(self._session)

    @property
    def live(self) -> bool:
        """Whether the client is connected to a running instance."""
        return self._session.live

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._supervisor and kind is None:
                with suppress(NoInstanceError):
                    await self.end_command(0)
                await self._session.await_end()
        finally:
            await self.close()

    async def close(self) -> None:
        """Disconnect. An instance that this client started is stopped, resumably."""
        offload = self._session.waiter.offload
        if supervisor := self._supervisor:
            self._supervisor = None
            self.exit_status = await offload(supervisor.stop if self.live else supervisor.wait)
        await offload(self._session.close)

    # Submitting

    async def submit(self, command: Command, **options: Unpack[JobOptions]) -> "AsyncJob":
        """Submit a job or an array. It is on disk when this returns."""
        return (await self._submit([command], options))[0]

    async def submit_many(
        self, commands: Iterable[submitting.Entry], **options: Unpack[JobOptions]
    ) -> "list[AsyncJob]":
        """Submit a job for each command, or for each dict of "command" and its own options."""
        return await self._submit(commands, options)

    async def submit_workflow(
        self, workflow: "Workflow", **options: Unpack[JobOptions]
    ) -> "dict[str, AsyncJob]":
        """Submit all of a workflow's jobs, or none. `options` lie over its defaults."""
        from nestor.api._requests.workflow_submitting import submit_workflow

        accepted = await submit_workflow(self._session, workflow, options)
        return {name: AsyncJob(self, str(job), old) for name, (job, old, _) in accepted.items()}

    async def run(self, command: Command, **options: Unpack[JobOptions]) -> "AsyncJob":
        """Submit a job that reads what `write` sends, and is cancelled if this client goes."""
        return (await self._submit([command], options, attached=True, bound=True))[0]

    async def batch(self, command: Command = (), **options: Unpack[ChildOptions]) -> "AsyncJob":
        """Submit a child instance that runs `command`."""
        if not command and not options.get("keep_alive"):
            raise RefusedError("a child with no command would end at once; give one, or keep-alive")
        fields, most = elastic.at_minimum(options)
        return (await self._submit([command], fields, child=ChildSpec(maximum=most)))[0]

    async def alloc(self, **options: Unpack[ChildOptions]) -> "AsyncJob":
        """Submit a child that lasts until its `end_command`, or until this client goes."""
        fields, most = elastic.at_minimum(options)
        child = ChildSpec(remote_command=True, maximum=most)
        return (await self._submit([()], fields, child=child, bound=True))[0]

    async def _submit(
        self, entries: Iterable[submitting.Entry], options: Mapping[str, Any], **role: Any
    ) -> "list[AsyncJob]":
        accepted = await submitting.submit(self._session, entries, options, **role)
        return [AsyncJob(self, str(job), existed) for job, existed, _ in accepted]

    # Looking and waiting

    def job(self, job: JobRef) -> "AsyncJob":
        """A handle for an id such as `12`, `12_7` or `12/3`."""
        return AsyncJob(self, id_of(job))

    async def status(
        self,
        *jobs: JobRef,
        all: bool = False,
        state: States = None,
        name: str | None = None,
        expand: bool = False,
    ) -> list[JobStatus]:
        """The jobs named, or that match; else those running, 1,000 pending and 10 finished."""
        states = listing.read_states(state) or STATES
        if jobs:
            ids = [id_of(job) for job in jobs]
            return await listing.select(self._session, ids, states=states, name=name, expand=expand)
        overview = not (all or state or name)
        return await listing.search(
            self._session, overview=overview, states=states, name=name, expand=expand
        )

    async def counts(self) -> dict[str, Any]:
        """The "jobs" and "elements" by state, and the "children" that have started."""
        return await listing.count(self._session)

    async def tree(self) -> dict[str, Any]:
        """This instance's path, info, total resources and counts, and the same of its children."""
        return await listing.describe_tree(self._session)

    async def glance(self, limit: int = 100) -> "Glance":
        """The use of resources and so many jobs of each kind, here and in the running children."""
        from nestor.api._requests.glance import glance

        return await glance(self._session, limit)

    async def wait(self, *jobs: JobRef, timeout: float | None = None) -> list[JobStatus]:
        """Wait until these jobs have ended. Raises TimeoutError, or StoppedError."""
        from nestor.api._requests.following import wait

        return await wait(self._session, [id_of(job) for job in jobs], timeout)

    async def wait_all(self, timeout: float | None = None) -> bool:
        """Wait for every job but the one that this process runs in. False if time ran out."""
        own = enclosing_job(self._session.state_dir)
        return await self._session.ask(operations.wait(jobs=None, ignoring=own, timeout=timeout))

    def as_completed(
        self, jobs: Iterable[JobRef], timeout: float | None = None
    ) -> AsyncIterator[JobStatus]:
        """The final status of each job, as they end."""
        from nestor.api._requests.following import as_completed

        return as_completed(self._session, [id_of(job) for job in jobs], timeout)

    def events(
        self, job: JobRef | None = None, follow: bool = False, *, brokers: bool = False
    ) -> AsyncIterator[Event]:
        """What has happened; with `follow`, on until the job or the instance ends.

        `brokers` adds what went on around the job: the instance's events and the brokers' logs.
        """
        name = None if job is None else id_of(job)
        if not brokers:
            from nestor.api._requests.following import events

            return events(self._session, name, follow)
        if follow:
            raise RefusedError("the brokers' logs cannot be followed; leave out one of the two")
        from nestor.api._requests.tracing import trace

        return trace(self._session, name)

    def logs(
        self, job: JobRef, follow: bool = False, attempt: int | None = None
    ) -> AsyncIterator[Output]:
        """The output of a job's latest attempt; of an array, element after element."""
        from nestor.api._requests.logs import read_logs

        return read_logs(self._session, id_of(job), follow, attempt)

    # Job control. Each takes jobs or filters, and returns the ids that it affected.

    async def cancel(
        self, *jobs: JobRef, all: bool = False, state: States = None, name: str | None = None
    ) -> list[str]:
        return await self._control(operations.cancel, jobs, all, state, name)

    async def hold(
        self, *jobs: JobRef, all: bool = False, state: States = None, name: str | None = None
    ) -> list[str]:
        return await self._control(operations.hold, jobs, all, state, name)

    async def release(
        self, *jobs: JobRef, all: bool = False, state: States = None, name: str | None = None
    ) -> list[str]:
        return await self._control(operations.release, jobs, all, state, name)

    async def signal(
        self,
        *jobs: JobRef,
        signal: int | str = "TERM",
        all: bool = False,
        state: States = None,
        name: str | None = None,
    ) -> list[str]:
        send = partial(operations.signal, number=to_signal(signal))
        return await self._control(send, jobs, all, state, name)

    async def update(
        self,
        *jobs: JobRef,
        all: bool = False,
        state: States = None,
        name: str | None = None,
        **changes: Unpack[Changes],
    ) -> list[str]:
        """Change active jobs. Of an attempt that is running, only the time limit changes."""
        if not (fields := read_changes(changes)):
            raise RefusedError("there is nothing to update; give a new limit, priority or size")
        return await self._control(
            partial(operations.update, changes=fields), jobs, all, state, name
        )

    async def retry(
        self,
        *jobs: JobRef,
        all: bool = False,
        state: States = None,
        name: str | None = None,
        **changes: Unpack[Changes],
    ) -> list[str]:
        """Run again what failed or timed out, or what ended in `state`, with any changes."""
        states, fields = listing.read_states(state) or [FAILED, TIMEOUT], read_changes(changes)
        retried = []
        for session, prefix, ids in await self._targets(jobs, bool(all or state or name)):
            found = await session.ask(
                operations.retry(jobs=ids, states=states, name=name, changes=fields)
            )
            retried += [f"{prefix}{job}" for job in found]
        return retried

    async def purge(
        self,
        *jobs: JobRef,
        all: bool = False,
        state: States = None,
        name: str | None = None,
        older_than: float | str | None = None,
    ) -> Purged:
        """Free all but the outcome of jobs that have ended, or that ended at least so long ago."""
        states = listing.read_states(state) or WORST_FIRST
        age = None if older_than is None else to_seconds(older_than)
        filtered = bool(all or state or name) or age is not None
        purged, freed_bytes = [], 0
        targets = await self._targets(jobs, filtered)
        # The deepest first, as a child's directory goes with it.
        for session, prefix, ids in sorted(targets, key=lambda target: -target[1].count("/")):
            found, size = await session.ask(
                operations.purge(jobs=ids, states=states, name=name, older_than=age)
            )
            purged += [f"{prefix}{job}" for job in found]
            freed_bytes += size
        return Purged(purged, freed_bytes)

    async def _control(
        self,
        make_request: "_Control",
        jobs: Sequence[JobRef],
        all: bool,
        state: States,
        name: str | None,
    ) -> list[str]:
        states: Sequence[str | None] = listing.read_states(state)
        affected = []
        for session, prefix, ids in await self._targets(jobs, bool(all or state or name)):
            for each in states or [None]:
                found = await session.ask(make_request(jobs=ids, state=each, name=name))
                affected += [f"{prefix}{job}" for job in found]
        return list(dict.fromkeys(affected))

    async def _targets(
        self, jobs: Sequence[JobRef], filtered: bool
    ) -> Sequence[tuple[Session, str, list[str] | None]]:
        if jobs:
            return await self._session.group(map(id_of, jobs))
        if not filtered:
            raise RefusedError("no job is named; give ids, a state, a name, or all")
        return [(self._session, "", None)]

    # Changing size

    async def grow(
        self,
        job: JobRef | None = None,
        *,
        timeout: float | str | None = None,
        **more: Unpack[elastic.Resize],
    ) -> None:
        """Get more for this child, or for a running job. Raises DeniedError."""
        await elastic.grow(self._session, job, timeout, more)

    async def shrink(
        self, job: JobRef | None = None, *, force: bool = False, **less: Unpack[elastic.Resize]
    ) -> None:
        """Give back resources once they have drained, or with `force` by requeueing their jobs."""
        await elastic.shrink(self._session, job, force, less)

    async def tenancy(self, job: JobRef | None = None) -> elastic.AsyncTenancy:
        """The handle by which a running job, by default this process's, follows its resources."""
        return await elastic.AsyncTenancy.of(self._session, job)

    # The instance

    async def info(self) -> dict[str, Any]:
        """The instance's state, nodes, plugins, end time and health."""
        return dict(listing.as_json(await self._session.ask(operations.info())))

    async def resources(self, format: Literal["dot", "graphml"] | None = None) -> Any:
        """The nodes, and the total and free amount of each pool; or the graph as text."""
        if format not in (None, "dot", "graphml"):
            raise RefusedError(f"{format!r:.40} is not a format; choose dot or graphml")
        return listing.as_json(await self._session.ask(operations.resources(format=format)))

    async def graph(self) -> "networkx.DiGraph[str]":
        """A copy of the resource graph with its use, which can serve as a `machine`."""
        from nestor.resources.digraph import to_digraph

        return to_digraph(await listing.usage(self._session))

    async def drain(self, nodes: str | Sequence[str], reason: str | None = None) -> None:
        """Start nothing more on these nodes."""
        await self._session.call(operations.drain(nodes=_names(nodes), reason=reason))

    async def undrain(self, nodes: str | Sequence[str]) -> None:
        await self._session.call(operations.undrain(nodes=_names(nodes)))

    async def plugins(
        self,
        scheduler: str | None = None,
        placement: str | None = None,
        predictor: str | None = None,
    ) -> dict[str, Any]:
        """Swap in those given. Returns the "current" and the "available" plugins, by kind."""
        chosen = {"scheduler": scheduler, "placement": placement, "predictor": predictor}
        return dict(await self._session.ask(operations.plugins(**read_instance_options(chosen))))

    async def stop(self) -> None:
        """Stop the instance, resumably, and wait for that unless this process runs inside it."""
        state_dir = self._session.state_dir
        by_command = is_command_of(state_dir)
        stopping = await self._session.send(operations.stop(by_command=by_command))
        with suppress(NoInstanceError):
            await stopping
        if not by_command and enclosing_job(state_dir) is None:
            await self._session.await_end()

    async def end_command(self, status: int = 0) -> None:
        """Tell an instance from `alloc` that its COMMAND is over. It ends once its jobs have."""
        await self._session.call(operations.command_ended(status=status))

    async def child(self, path: JobRef) -> "AsyncClient":
        """A client of the child at a path such as `12` or `12/3`, once that has started."""
        return AsyncClient(await self._session.walk(id_of(path)))

    async def parent(self) -> "AsyncClient":
        return await self.child("..")


def _names(nodes: str | Sequence[str]) -> list[str]:
    return expand_hostlist(",".join(to_list(nodes)))


async def connect_with(waiter: Waiter, uri: Uri | None, path: str | None) -> AsyncClient:
    session = Session(waiter, *await waiter.offload(partial(find_instance, uri)))
    if path:
        try:
            target = await session.walk(path)
        finally:
            session.close()
        session = session if target is session else Session(waiter, target.state_dir)
    session.was_named_ended = not await session.connect() and uri is not None
    return AsyncClient(session)


async def start_with(waiter: Waiter, options: StartOptions) -> AsyncClient:
    from nestor.api._requests.starting import start_tethered

    state_dir, supervisor = await waiter.offload(partial(start_tethered, options))
    session = Session(waiter, state_dir)
    session.is_command = True
    await session.connect()
    return AsyncClient(session, supervisor)


class AsyncJob:
    """A job, an array or an element. `existed` says that an earlier submit had made it."""

    __slots__ = ("_client", "existed", "id")

    def __init__(self, client: AsyncClient, id: str, existed: bool = False) -> None:
        self._client = client
        self.id = id
        self.existed = existed

    def __repr__(self) -> str:
        return f"<AsyncJob {self.id}>"

    def __str__(self) -> str:
        return self.id

    @property
    def uri(self) -> str:
        """Of the instance that `id` counts from."""
        return self._client.uri

    async def status(self) -> JobStatus:
        return (await self._client.status(self.id))[0]

    async def wait(self, timeout: float | None = None) -> JobStatus:
        return (await self._client.wait(self.id, timeout=timeout))[0]

    async def stdout(self) -> bytes:
        """What its tasks have written so far."""
        return await self._read("stdout")

    async def stderr(self) -> bytes:
        return await self._read("stderr")

    async def _read(self, stream: Stream) -> bytes:
        pieces = []
        async for output in self._client.logs(self.id):
            if output.stream == stream:
                pieces.append(output.data)
            elif output.stream == "notice":
                warnings.warn(output.data.decode(errors="replace").strip(), stacklevel=3)
        return b"".join(pieces)

    async def cancel(self) -> bool:
        """False if it had already ended."""
        return bool(await self._client.cancel(self.id))

    async def signal(self, signal: int | str) -> bool:
        """False if it is not running."""
        return bool(await self._client.signal(self.id, signal=signal))

    async def write(self, data: bytes) -> bool:
        """Send input to a job from `run`; b"" ends it. False if the job takes no more."""
        session, _, job = await self._client._session.locate(self.id)
        for start in range(0, len(data) or 1, _STDIN_BYTES):
            piece = data[start : start + _STDIN_BYTES]
            if await session.call(operations.stdin(job=job, data=piece)) is False:
                return False
        return True

    async def child(self) -> AsyncClient:
        """A client of the instance that this job is, once that has started."""
        return await self._client.child(self.id)
