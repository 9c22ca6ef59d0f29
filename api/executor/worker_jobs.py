"""An executor's workers as jobs: asking for as many as its calls can use, and why each ended."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from nestor.api._requests import listing
from nestor.api._requests.logs import read_logs
from nestor.api._submit.specs import SpecReader
from nestor.api._submit.submitting import JOBS_A_MESSAGE
from nestor.api._transport.session import Session
from nestor.api._values.values import to_argv
from nestor.api.executor.calls import RemoteTraceback, WorkerError
from nestor.api.options import Command
from nestor.protocol import operations
from nestor.protocol.errors import NestorError, RefusedError, StorageError
from nestor.protocol.requests import Submitted
from nestor.protocol.spec import unpack_spec
from nestor.protocol.states import CANCELLED, COMPLETED, FAILED, PENDING

_MAX_FALSE_STARTS = 5
_RETRY_SECONDS = 1.0
_TAIL_BYTES = 4000


class Ending(NamedTuple):
    has_died: bool  # rather than been taken away
    cause: str
    output_tail: str

    def error(self, consequence: str) -> WorkerError:
        error = WorkerError(f"{consequence} {self.cause}")
        if self.output_tail:
            error.__cause__ = RemoteTraceback(f"\n{self.output_tail}")
        return error


OnEnd = Callable[[int, Ending], None]


class WorkerJobs:
    def __init__(self, session: Session, options: Mapping[str, Any], most: float) -> None:
        self._session = session
        self._spec, self._blobs = SpecReader(session.state_dir, bound=True).pack(options, None)
        self._name = options.get("name", "worker")
        self._half_life_seconds = (unpack_spec(self._spec).time_limit or math.inf) / 2
        self._most = most
        self._fit = 1
        self._may_grow = False
        self._false_starts = 0  # since anything last went well
        self._unready: set[int] = set()
        self._started_at: dict[int, float] = {}  # of those that are ready
        self._ended: set[int] = set()
        self.size = 0

    @property
    def expected_size(self) -> int:
        return int(min(self._most, self._fit))

    @property
    def cannot_start(self) -> bool:
        return self._false_starts >= _MAX_FALSE_STARTS and not self.size

    def is_old(self, job: int) -> bool:
        """Past half its time limit, so that a new call might not have the other half."""
        return time.monotonic() - self._started_at[job] > self._half_life_seconds

    async def measure_room(self, *, may_grow: bool) -> None:
        """Raises RefusedError if a worker could never fit."""
        self._may_grow = may_grow
        await self._submit([])
        await self._measure()

    async def _measure(self) -> None:
        """An upper bound will do: a worker too many only waits."""
        shape = unpack_spec(self._spec).shape
        usage = await listing.usage(self._session)
        needs = {"core": shape.cores_per_task, "gpu": shape.gpus_per_task, **dict(shape.pools)}
        needs["memory"] = shape.memory_per_node
        total = usage["total"]
        fits = [total[pool] / need for pool, need in needs.items() if need and pool in total]
        if shape.exclusive:
            fits.append(len(usage["nodes"]))
        self._fit = max(int(min(fits, default=1)), 1)

    def lack(self, waiting_calls: int) -> int:
        """How many more to ask for. One waits beyond what fits, so that the instance may grow."""
        if self._false_starts >= _MAX_FALSE_STARTS:
            return 0
        ready = len(self._started_at)
        wanted = min(ready + waiting_calls, self._most, max(self._fit, ready + self._may_grow))
        return max(min(int(wanted) - self.size, JOBS_A_MESSAGE), 0)

    def request(self, count: int, command: Command, on_end: OnEnd) -> Coroutine[Any, Any, None]:
        """They count from now on. The coroutine lasts as long as any of them."""
        self.size += count
        return self._run([(0, to_argv(command), self._name, None)] * count, on_end)

    async def _run(self, jobs: list[operations.SentJob], on_end: OnEnd) -> None:
        try:
            accepted = await self._submit(jobs)
        except (StorageError, RefusedError) as error:
            # A full disk or a lost node must not cost the calls of the workers that there are.
            if isinstance(error, RefusedError) and self.size == len(jobs):
                raise
            await asyncio.sleep(_RETRY_SECONDS)
            self.size -= len(jobs)
            return
        self._unready |= {job for job, *_ in accepted} - self._started_at.keys()
        async with asyncio.TaskGroup() as tasks:
            for job, *_ in accepted:
                tasks.create_task(self._follow(job, on_end))
            if self._may_grow:
                await self._measure()

    def _submit(self, jobs: list[operations.SentJob]) -> Awaitable[list[Submitted]]:
        return self._session.call(
            operations.submit(blobs=self._blobs, specs=[self._spec], jobs=jobs)
        )

    def mark_ready(self, job: int, age_seconds: float) -> bool:
        """False if the news of its end came first."""
        if job not in self._ended:
            self._unready.discard(job)
            self._started_at[job] = time.monotonic() - age_seconds
            self._false_starts = 0
        return job not in self._ended

    async def cancel(self, jobs: Collection[int], state: str | None = None) -> None:
        while jobs:
            with suppress(StorageError):
                await self._session.call(operations.cancel(jobs=list(map(str, jobs)), state=state))
                return
            await asyncio.sleep(_RETRY_SECONDS)

    async def cancel_pending(self) -> None:
        await self.cancel(self._unready, PENDING)

    def give_up_unready(self) -> set[int]:
        unready, self._unready = self._unready, set()
        return unready

    async def _follow(self, job: int, on_end: OnEnd) -> None:
        await self._session.call(operations.wait(jobs=[str(job)], timeout=None))
        (status,) = await listing.look_up(self._session, [str(job)])
        has_exited = status.state == FAILED and status.signal is None
        output_tail = "" if status.state in (COMPLETED, CANCELLED) else await self._tail(job)
        cause = f"job {job}{''.join(f' on {node}' for node in status.nodes)}: "
        cause += status.reason or f"exited with status {status.exit_code}"
        if self._started_at.pop(job, None) is not None:
            self._false_starts = 0
        elif status.nodes:
            # One that gave up by itself would do so again.
            self._false_starts += _MAX_FALSE_STARTS if has_exited else 1
            cause += "".join(f": {line}" for line in output_tail.splitlines()[-1:])
        self.size -= 1
        self._unready.discard(job)
        self._ended.add(job)
        on_end(job, Ending(status.state != CANCELLED, cause, output_tail))

    async def _tail(self, job: int) -> str:
        tail: deque[int] = deque(maxlen=_TAIL_BYTES)
        with suppress(NestorError):
            async for output in read_logs(self._session, str(job), False, None):
                if output.stream == "stderr":
                    tail += output.data[-_TAIL_BYTES:]
        return bytes(tail).decode(errors="replace").strip()
