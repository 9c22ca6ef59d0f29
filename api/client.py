"""The blocking client: each method is `AsyncClient`'s, run to its end in the calling thread."""

from collections.abc import Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

from nestor.api._transport.finding import Uri
from nestor.api._transport.waiters import BlockingWaiter, adapt, blocking, finish, streaming
from nestor.api.async_client import AsyncClient, AsyncJob, connect_with, start_with
from nestor.api.elastic import Tenancy
from nestor.api.options import JobRef, StartOptions

if TYPE_CHECKING:
    from nestor.api.kvs import Kvs


def _job(submitting: Coroutine[Any, Any, AsyncJob]) -> "Job":
    return Job(finish(submitting))


def _jobs(submitting: Coroutine[Any, Any, list[AsyncJob]]) -> "list[Job]":
    return [Job(job) for job in finish(submitting)]


def _named_jobs(submitting: Coroutine[Any, Any, dict[str, AsyncJob]]) -> "dict[str, Job]":
    return {name: Job(job) for name, job in finish(submitting).items()}


def _client(connecting: Coroutine[Any, Any, AsyncClient]) -> "Client":
    return Client(finish(connecting))


class Client:
    """A client that threads may share. Get one from `connect` or `start`."""

    def __init__(self, inner: AsyncClient) -> None:
        self._inner = inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        finish(self._inner.__aexit__(kind))

    @property
    def uri(self) -> str:
        return self._inner.uri

    @cached_property
    def kvs(self) -> "Kvs":
        """The instance's key-value store."""
        from nestor.api.kvs import Kvs  # most commands do without it

        return Kvs(self._inner.kvs)

    @property
    def live(self) -> bool:
        """Whether the client is connected to a running instance."""
        return self._inner.live

    @property
    def exit_status(self) -> int | None:
        """What `nestor start` would exit with, once an instance from `start` has ended."""
        return self._inner.exit_status

    def job(self, job: JobRef) -> "Job":
        """A handle for an id such as `12`, `12_7` or `12/3`."""
        return Job(self._inner.job(job))

    submit = adapt(AsyncClient.submit, _job)
    submit_many = adapt(AsyncClient.submit_many, _jobs)
    submit_workflow = adapt(AsyncClient.submit_workflow, _named_jobs)
    run = adapt(AsyncClient.run, _job)
    batch = adapt(AsyncClient.batch, _job)
    alloc = adapt(AsyncClient.alloc, _job)

    status = blocking(AsyncClient.status)
    counts = blocking(AsyncClient.counts)
    tree = blocking(AsyncClient.tree)
    glance = blocking(AsyncClient.glance)
    wait = blocking(AsyncClient.wait)
    wait_all = blocking(AsyncClient.wait_all)
    as_completed = streaming(AsyncClient.as_completed)
    events = streaming(AsyncClient.events)
    logs = streaming(AsyncClient.logs)

    cancel = blocking(AsyncClient.cancel)
    hold = blocking(AsyncClient.hold)
    release = blocking(AsyncClient.release)
    signal = blocking(AsyncClient.signal)
    update = blocking(AsyncClient.update)
    retry = blocking(AsyncClient.retry)
    purge = blocking(AsyncClient.purge)

    grow = blocking(AsyncClient.grow)
    shrink = blocking(AsyncClient.shrink)
    tenancy = adapt(AsyncClient.tenancy, lambda opening: Tenancy(finish(opening)))

    info = blocking(AsyncClient.info)
    resources = blocking(AsyncClient.resources)
    graph = blocking(AsyncClient.graph)
    drain = blocking(AsyncClient.drain)
    undrain = blocking(AsyncClient.undrain)
    plugins = blocking(AsyncClient.plugins)
    stop = blocking(AsyncClient.stop)
    end_command = blocking(AsyncClient.end_command)
    child = adapt(AsyncClient.child, _client)
    parent = adapt(AsyncClient.parent, _client)
    close = blocking(AsyncClient.close)


class Job:
    """A job, an array or an element. `existed` says that an earlier submit had made it."""

    __slots__ = ("_inner", "existed", "id")

    def __init__(self, inner: AsyncJob) -> None:
        self._inner = inner
        self.id = inner.id
        self.existed = inner.existed

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __str__(self) -> str:
        return self.id

    @property
    def uri(self) -> str:
        """Of the instance that `id` counts from."""
        return self._inner.uri

    status = blocking(AsyncJob.status)
    wait = blocking(AsyncJob.wait)
    stdout = blocking(AsyncJob.stdout)
    stderr = blocking(AsyncJob.stderr)
    cancel = blocking(AsyncJob.cancel)
    signal = blocking(AsyncJob.signal)
    write = blocking(AsyncJob.write)
    child = adapt(AsyncJob.child, _client)


def connect(uri: Uri | None = None, *, path: str | None = None) -> Client:
    """Connect to the instance that the command line would, or to its relative at `path`."""
    return _client(connect_with(BlockingWaiter(), uri, path))


def start(**options: Unpack[StartOptions]) -> Client:
    """Start an instance whose COMMAND is this program.

    Leaving its `with` block waits for the jobs; an exception stops the instance, resumably.
    """
    return _client(start_with(BlockingWaiter(), options))
