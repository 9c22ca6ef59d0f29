"""`Executor`: what runs in the user's threads, and the start and end of the one behind it."""

import asyncio
import atexit
import concurrent.futures
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar, Unpack

from nestor.api._transport.finding import find_instance
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import OwnLoopWaiter
from nestor.api._values.values import to_seconds
from nestor.api.async_client import AsyncClient
from nestor.api.client import Client
from nestor.api.executor.cache import Cache, find_folder
from nestor.api.executor.calls import Call, CallFuture, OpenCalls
from nestor.api.executor.engine import Engine
from nestor.api.executor.fingerprints import identify
from nestor.api.executor.functions import Function, Functions
from nestor.api.executor.pickling import dump_arguments, dump_for_worker
from nestor.api.executor.versions import Reloads, are_current
from nestor.api.executor.worker_jobs import WorkerJobs
from nestor.api.options import WorkerOptions, given
from nestor.protocol.errors import NestorError, RefusedError

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs Python calls in warm workers, which are jobs of the client's instance.

    `options` are what each worker asks for, as in `submit`. Raises RefusedError if it could never
    fit. `retries` is how often a call that kills its worker is run again.
    """

    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        cache: str | os.PathLike[str] | None = None,
        retries: int = 2,
        idle_timeout: float | str = 5.0,
        **options: Unpack[WorkerOptions],
    ) -> None:
        _check(client, max_workers, retries, initializer)
        setup = (initializer, tuple(initargs))
        plan = _Plan(
            given(options, WorkerOptions),
            max_workers,
            dump_for_worker(setup, "the initializer") if initializer else None,
            None if cache is None else find_folder(cache),
            retries,
            to_seconds(idle_timeout, bare_unit_seconds=1),
        )
        context = (initializer and setup, plan.options.get("env"), plan.options.get("cwd"))
        self._salt = identify(context, len(plan.initializer or b"")) if plan.cache else None
        self._reloads = Reloads()
        self._functions = Functions()
        self._runner = _Runner(_session_for(client), plan)
        self._max_workers = self._runner.expected_workers  # dask keeps this many calls going
        weakref.finalize(self, self._runner.close).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """The function and arguments are read now. A future among them stands for its result."""
        future = self._runner.new_future()
        try:
            function = fn if isinstance(fn, Function) else self._prepare(fn)
            arguments, awaited = dump_arguments(args, kwargs)
            call = Call(future.number, future, function, arguments, awaited, None)
            call.imports_since = self._reloads.latest()
            if (salt := self._salt) and (identity := function.identity):
                whole = (salt.fingerprint, identity.fingerprint, args, kwargs)
                call.key, versions = identify(whole, len(arguments), awaited)
                call.versions = salt.versions + identity.versions + versions
                call.submitted_at = time.monotonic()
        except Exception as error:
            future.claim()
            future.set_exception(error)
        else:
            self._runner.add(call)
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """The function is read once for all of the calls."""
        with suppress(Exception):  # then each call fails with it
            fn = self._prepare(fn)  # type: ignore[assignment]
        return super().map(fn, *iterables, **options)

    def _prepare(self, fn: Callable[..., Any]) -> Function:
        function = self._functions.prepare(fn)
        # A pickle only names an imported function, so it stays the same when that is edited.
        if self._salt and not (function.identity and are_current(function.identity.versions)):
            function.identity = identify(fn, len(function.pickled))
        return function

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._runner.close(cancel=cancel_futures)
        if wait:
            self._runner.join()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind and issubclass(kind, KeyboardInterrupt | asyncio.CancelledError):
            self._runner.abort()
        self.shutdown()


def _check(client: object, max_workers: int | None, retries: int, initializer: object) -> None:
    if not isinstance(client, Client | AsyncClient | None):
        raise RefusedError(f"{client!r:.60} is not a client; give one from connect() or start()")
    for name, value, least in ("max_workers", max_workers, 1), ("retries", retries, 0):
        if value is not None and not (hasattr(value, "__index__") and value >= least):
            raise RefusedError(f"{name} is {value!r:.60}; give a whole number from {least} up")
    if initializer is not None and not callable(initializer):
        raise RefusedError(f"the initializer {initializer!r:.60} cannot be called; give a function")


def _session_for(client: Client | AsyncClient | None) -> Session:
    if client is None:
        return Session(OwnLoopWaiter(), *find_instance())
    inner = client._inner if isinstance(client, Client) else client
    return inner._session.twin(OwnLoopWaiter())


class _Plan(NamedTuple):
    options: Mapping[str, Any]
    max_workers: int | None
    initializer: bytes | None
    cache: Path | None
    retries: int
    idle_seconds: float


class _Runner:
    """Owns the engine's thread. It outlives an executor that is dropped with calls still open."""

    def __init__(self, session: Session, plan: _Plan) -> None:
        self._calls = OpenCalls()
        self._jobs = WorkerJobs(session, plan.options, plan.max_workers or math.inf)
        self._opened: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(session, plan), name="nestor-executor", daemon=True
        )
        self._thread.start()
        self._opened.result()
        self.expected_workers = self._jobs.expected_size
        self._withdraw = partial(self._engine.mailbox.post, self._engine.withdraw)
        atexit.register(self._finish)

    def new_future(self) -> CallFuture:
        return self._calls.new_future(self._withdraw)

    def add(self, call: Call) -> None:
        # Only this thread makes room, so a callback that submits must not wait for it.
        try:
            self._calls.add(call, may_wait=threading.get_ident() != self._thread.ident)
            self._engine.mailbox.post(self._engine.add, call)
        except KeyboardInterrupt:
            call.future.cancel()  # it may be open, and yet unknown to the engine
            raise

    def close(self, *, cancel: bool = False) -> None:
        self._calls.close(cancel=cancel)
        self._engine.mailbox.post(self._engine.wake)

    def abort(self) -> None:
        self.close(cancel=True)
        self._engine.mailbox.post(self._task.cancel)

    def join(self) -> None:
        try:
            self._thread.join()
        except KeyboardInterrupt:
            self.abort()
            raise

    def _finish(self) -> None:
        self.close()
        self.join()

    def _run(self, session: Session, plan: _Plan) -> None:
        try:
            asyncio.run(self._drive(session, plan))
        except asyncio.CancelledError:
            self._calls.fail_all(NestorError("the executor was interrupted"))
        except BaseException as error:
            self._calls.fail_all(error)
            if not self._opened.done():
                self._opened.set_exception(error)
        finally:
            session.close()  # the leader cancels any worker that is left
            atexit.unregister(self._finish)

    async def _drive(self, session: Session, plan: _Plan) -> None:
        with closing(Cache(plan.cache)) if plan.cache else nullcontext() as cache:
            self._engine = Engine(
                session, self._calls, self._jobs, cache, plan.retries, plan.idle_seconds
            )
            on_open = partial(self._opened.set_result, None)
            self._task = asyncio.create_task(self._engine.run(plan.initializer, on_open))
            await self._task
