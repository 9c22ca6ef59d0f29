"""The thread behind an executor. It moves calls to workers, and their results into futures."""

import asyncio
import os
import pickle
import sys
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

from nestor.api._transport.dialing import has_stopped
from nestor.api._transport.session import Session
from nestor.api._transport.waiters import Mailbox
from nestor.api.executor.backlog import Backlog, Worker
from nestor.api.executor.cache import Cache
from nestor.api.executor.calls import Call, Input, OpenCalls, RemoteTraceback
from nestor.api.executor.fingerprints import identify
from nestor.api.executor.functions import Identity
from nestor.api.executor.messages import (
    CODEC,
    OTHER_VERSION,
    Dismissal,
    Message,
    Ready,
    Reply,
    Report,
)
from nestor.api.executor.pickling import check_size, dump_for_worker
from nestor.api.executor.released import load_cached
from nestor.api.executor.sockets import Port, find_leader
from nestor.api.executor.versions import process_start_time
from nestor.api.executor.worker_jobs import Ending, WorkerJobs
from nestor.api.options import Command
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, NoInstanceError
from nestor.storage.state_dir import write_private

_INPUTS = "the results among the arguments"
_TICK_SECONDS = 0.25
_LEAVING_SECONDS = 5.0  # for a dismissed worker's own threads and exit handlers


@dataclass(eq=False, kw_only=True)
class _LiveWorker(Worker):
    job: int
    identity: bytes
    heard_at: float
    dismissed_at: float | None = None


class Engine:
    """Other threads reach it only through `mailbox`."""

    def __init__(
        self,
        session: Session,
        calls: OpenCalls,
        jobs: WorkerJobs,
        cache: Cache | None,
        retries: int,
        idle_seconds: float,
    ) -> None:
        self._session = session
        self._calls = calls
        self._jobs = jobs
        self._cache = cache
        self._idle_seconds = idle_seconds
        self._backlog = Backlog(retries)
        self._by_job: dict[int, _LiveWorker] = {}
        self._by_identity: dict[bytes, _LiveWorker] = {}
        self._inputs: WeakValueDictionary[Future[Any], Input] = WeakValueDictionary()
        self._wanted_at = 0.0  # when a call last waited for a worker
        self._news = asyncio.Event()
        self.mailbox = Mailbox(asyncio.get_running_loop())

    async def run(self, initializer: bytes | None, on_open: Callable[[], None]) -> None:
        """Returns when the executor has been shut down, and its calls and workers have ended."""
        state_dir = self._session.state_dir
        info = await self._session.call(operations.info())
        leader = find_leader(state_dir)
        await self._jobs.measure_room(may_grow=bool(leader or info["depth"]))
        self._port = Port(leader)
        setup_file = state_dir.executors / os.urandom(8).hex()
        try:
            setup_file.parent.mkdir(exist_ok=True)
            setup = (tuple(self._port.contact), initializer, process_start_time())
            write_private(setup_file, pickle.dumps((sys.version_info[:2], sys.path, setup), 4))
            self._command: Command = [
                sys.executable,
                Path(__file__).with_name("__main__.py"),
                setup_file,
            ]
            on_open()
            await self._work()
        except ExceptionGroup as group:
            # Whether the stop cut a request off or came between two makes no odds to a call.
            is_over = isinstance(error := _first(group), NoInstanceError)
            raise (has_stopped(state_dir) if is_over else error) from None
        finally:
            self._port.close()
            with suppress(OSError):
                setup_file.unlink()

    async def _work(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            chores = [self._listen(), self._keep_house()]
            tasks = [self._tasks.create_task(chore) for chore in chores]
            while not self._calls.are_over or self._jobs.size:
                await self._news.wait()
                self._news.clear()
                self._turn()
            for task in tasks:
                task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.create_task(work)

    def _turn(self) -> None:
        for worker, batch in self._backlog.assign():
            assert isinstance(worker, _LiveWorker)
            self._send(worker, batch)
            self._calls.make_room(worker.calls.values())
        while self._backlog.outdated:
            self._dismiss([cast("_LiveWorker", self._backlog.outdated.pop())])
        if self._calls.are_over:
            self._dismiss(self._by_job.values())
            self._spawn(self._jobs.cancel(self._jobs.give_up_unready()))
        elif self._backlog.queue:
            self._wanted_at = time.monotonic()
            while count := self._jobs.lack(len(self._backlog.queue)):
                command = [*self._command, repr(time.monotonic())]
                self._spawn(self._jobs.request(count, command, self._on_job_end))

    def _send(self, worker: _LiveWorker, message: Message) -> None:
        self._port.send(worker.identity, CODEC.pack([message]))

    def wake(self) -> None:
        self._news.set()

    # Calls

    def add(self, call: Call) -> None:
        if not call.awaited:
            self._queue(call)
            return
        call.missing = len(call.awaited)
        # A future never lets go of its callbacks, so they must not hold the call.
        on_done = partial(self.mailbox.post, self._on_input, call.number)
        for future in call.awaited:
            future.add_done_callback(on_done)

    def withdraw(self, number: int) -> None:
        self._backlog.queue.pop(number, None)
        self._calls.remove(number)
        self._news.set()

    def _on_input(self, number: int, future: Future[Any]) -> None:
        if (call := self._calls.get(number)) is None:
            return
        call.missing -= 1
        if future.cancelled():
            call.future.cancel()
        elif (inherited := future.exception()) is not None:
            self._fail(call, inherited)
        elif not call.missing:
            try:
                call.inputs, call.awaited = list(map(self._input, call.awaited)), ()
                call.input_bytes = sum(len(each.pickled) for each in call.inputs)
                check_size(call.input_bytes, _INPUTS)
            except Exception as error:
                self._fail(call, error)
            else:
                identities = [each.identity for each in call.inputs]
                call.key = call.key and call.key + b"".join(i.fingerprint for i in identities)
                call.versions += tuple({version for i in identities for version in i.versions})
                self._queue(call)

    def _input(self, future: Future[Any]) -> Input:
        if (shared := self._inputs.get(future)) is None:
            pickled = dump_for_worker(result := future.result(), _INPUTS)
            identity = identify(result, len(pickled)) if self._cache else Identity(b"", ())
            shared = self._inputs[future] = Input(pickled, identity)
        return shared

    def _queue(self, call: Call) -> None:
        self._news.set()
        if self._cache and call.key:
            call.key = self._cache.next_key(call.key)
            with suppress(Exception):  # its class may be gone; computing it again will tell
                if pickled := self._cache.get(call.key):
                    self._calls.settle(call, result=load_cached(pickled))
        if not call.future.done():
            self._backlog.queue[call.number] = call

    def _fail(self, call: Call, error: BaseException) -> None:
        self._calls.settle(call, error=error)
        self._news.set()

    def _answer(self, call: Call, reply: Reply) -> None:
        _, _, pickled, traceback = reply
        value, error = None, None
        try:
            value = pickle.loads(pickled) if pickled else None
        except Exception as failure:
            failure.add_note("The client could not unpickle the result.")
            error = failure
        if traceback is not None:
            is_whole = isinstance(value, BaseException)
            error = value if is_whole else NestorError(traceback.strip().splitlines()[-1])
            assert error is not None
            error.__cause__ = RemoteTraceback(f"\n{traceback.rstrip()}")
        self._calls.settle(call, result=value, error=error)

    # Workers

    async def _listen(self) -> None:
        while True:
            identity, data = await self._port.receive()
            (message,) = CODEC.unpack(data)
            if isinstance(message, Ready):
                self._on_ready(identity, message)
            elif isinstance(message, Report) and (worker := self._by_identity.get(identity)):
                self._on_report(worker, message)
            self._news.set()

    def _on_ready(self, identity: bytes, ready: Ready) -> None:
        if not self._jobs.mark_ready(ready.job, ready.age_seconds):
            return
        worker = _LiveWorker(
            job=ready.job,
            identity=identity,
            requested_at=ready.requested_at,
            heard_at=time.monotonic(),
        )
        self._by_job[ready.job] = self._by_identity[identity] = worker
        self._backlog.add_worker(worker)

    def _on_report(self, worker: _LiveWorker, report: Report) -> None:
        worker.heard_at = time.monotonic()
        answers = list(zip(self._backlog.take_report(worker, report), report.replies, strict=True))
        if self._jobs.is_old(worker.job):
            self._backlog.retire(worker)
        if self._cache:
            self._cache.put([(c.key, r[2]) for c, r in answers if c.key and r[2] and not r[3]])
        repeats = []
        for call, reply in answers:
            if reply[3] == OTHER_VERSION and worker.requested_at < call.submitted_at:
                repeats.append(call)
            else:
                self._answer(call, reply)
        self._backlog.repeat_on_newer_workers(repeats)
        if worker.is_retiring:
            self._dismiss([worker])

    def _on_job_end(self, job: int, ending: Ending) -> None:
        self._news.set()
        if worker := self._by_job.pop(job, None):
            del self._by_identity[worker.identity]
            for call in self._backlog.lose(worker, has_died=ending.has_died):
                times = call.deaths + call.losses
                often = f" {times} times, at last" if times > 1 else ","
                self._fail(call, ending.error(f"{call.function.name} lost its worker{often}"))
        elif self._jobs.cannot_start and not self._calls.are_over:
            raise ending.error("no worker could start:")

    def _dismiss(self, workers: Iterable[_LiveWorker]) -> None:
        for worker in workers:
            if worker.dismissed_at is None and not (worker.calls or worker.is_stuck):
                worker.dismissed_at = time.monotonic()
                self._backlog.retire(worker)
                self._send(worker, Dismissal())

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now, workers = time.monotonic(), self._by_job.values()
            idle_since, overdue = now - self._idle_seconds, now - _LEAVING_SECONDS
            self._dismiss(s for s in workers if s.heard_at < idle_since or self._jobs.is_old(s.job))
            lingering = [s.job for s in workers if (s.dismissed_at or now) < overdue]
            await self._jobs.cancel(lingering)
            if not self._backlog.queue and self._wanted_at < idle_since:
                await self._jobs.cancel_pending()
            self._news.set()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
