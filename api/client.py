"""The blocking client: each method is `AsyncClient`'s, run to its end in the calling thread."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from nestor.api.async_client import AsyncClient, AsyncJob, connect_with, start_with
from nestor.api.finding import Uri
from nestor.api.options import JobRef, StartOptions
from nestor.api.waiters import BlockingWaiter, finish, iterate

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


def _adapt(
    method: Callable[Concatenate[Any, P], T], convert: Callable[[T], R]
) -> Callable[Concatenate[Any, P], R]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return convert(method(self._inner, *args, **kwargs))

    return call


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return _adapt(method, finish)


def _streaming(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    return _adapt(method, iterate)


def _job(submitting: Coroutine[Any, Any, AsyncJob]) -> "Job":
    return Job(finish(submitting))


def _jobs(submitting: Coroutine[Any, Any, list[AsyncJob]]) -> "list[Job]":
    return [Job(job) for job in finish(submitting)]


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

    submit = _adapt(AsyncClient.submit, _job)
    submit_many = _adapt(AsyncClient.submit_many, _jobs)
    run = _adapt(AsyncClient.run, _job)
    batch = _adapt(AsyncClient.batch, _job)
    alloc = _adapt(AsyncClient.alloc, _job)

    status = _blocking(AsyncClient.status)
    counts = _blocking(AsyncClient.counts)
    tree = _blocking(AsyncClient.tree)
    wait = _blocking(AsyncClient.wait)
    wait_all = _blocking(AsyncClient.wait_all)
    as_completed = _streaming(AsyncClient.as_completed)
    events = _streaming(AsyncClient.events)
    logs = _streaming(AsyncClient.logs)

    cancel = _blocking(AsyncClient.cancel)
    hold = _blocking(AsyncClient.hold)
    release = _blocking(AsyncClient.release)
    signal = _blocking(AsyncClient.signal)
    update = _blocking(AsyncClient.update)
    retry = _blocking(AsyncClient.retry)

    info = _blocking(AsyncClient.info)
    resources = _blocking(AsyncClient.resources)
    drain = _blocking(AsyncClient.drain)
    undrain = _blocking(AsyncClient.undrain)
    plugins = _blocking(AsyncClient.plugins)
    stop = _blocking(AsyncClient.stop)
    end_command = _blocking(AsyncClient.end_command)
    child = _adapt(AsyncClient.child, _client)
    parent = _adapt(AsyncClient.parent, _client)
    close = _blocking(AsyncClient.close)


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

    status = _blocking(AsyncJob.status)
    wait = _blocking(AsyncJob.wait)
    stdout = _blocking(AsyncJob.stdout)
    stderr = _blocking(AsyncJob.stderr)
    cancel = _blocking(AsyncJob.cancel)
    signal = _blocking(AsyncJob.signal)
    write = _blocking(AsyncJob.write)
    child = _adapt(AsyncJob.child, _client)


def connect(uri: Uri | None = None, *, path: str | None = None) -> Client:
    """Connect to the instance that the command line would, or to its relative at `path`."""
    return _client(connect_with(BlockingWaiter(), uri, path))


def start(**options: Unpack[StartOptions]) -> Client:
    """Start an instance whose COMMAND is this program.

    Leaving its `with` block waits for the jobs; an exception stops the instance, resumably.
    """
    return _client(start_with(BlockingWaiter(), options))
