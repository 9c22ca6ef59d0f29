"""Which call goes to which worker, and with how many others. It does no I/O.

A call whose kind is not known to be short goes alone, and only to an idle worker, so long calls
are spread perfectly and can be cancelled until they start. Short ones go in batches, and a worker
gets its next batch before it has finished the last.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from nestor.api.executor.calls import Call
from nestor.api.executor.messages import Batch, Report, Request

BATCH_SECONDS = 0.02
BATCH_CALLS = 500
BATCH_BYTES = 2**20
KEPT_FUNCTIONS = 256  # by one worker
KEPT_FUNCTION_BYTES = 256 * 2**20
MAX_LOSSES = 5
_KINDS_TIMED = 4096


@dataclass(eq=False)
class Worker:
    calls: dict[int, Call] = field(default_factory=dict)
    functions: set[int] = field(default_factory=set)
    function_bytes: int = 0
    requested_at: float = 0.0  # on the monotonic clock; all that it imports is at least so new
    is_stuck: bool = False
    is_retiring: bool = False


class Backlog:
    def __init__(self, retries: int) -> None:
        self.queue: OrderedDict[int, Call] = OrderedDict()
        self.workers: set[Worker] = set()
        self._retries = retries
        self._seconds: dict[Hashable, float] = {}  # expected, by the kind of function
        self._idle: dict[Worker, None] = {}  # the last to fall idle is first to work again
        self._running_low: dict[Worker, None] = {}  # they have just one batch, of short calls
        self._oldest_requested_at = math.inf  # of the workers that still take calls
        self.outdated: list[Worker] = []  # retired for their imports; the caller dismisses them

    def add_worker(self, worker: Worker) -> None:
        self.workers.add(worker)
        self._idle[worker] = None
        self._oldest_requested_at = min(self._oldest_requested_at, worker.requested_at)

    def retire(self, worker: Worker) -> None:
        """Give it no more."""
        worker.is_retiring = True
        self._idle.pop(worker, None)
        self._running_low.pop(worker, None)

    def assign(self) -> Iterator[tuple[Worker, Batch]]:
        share = math.ceil(len(self.queue) / max(len(self.workers), 1))
        while self.queue:
            first = next(iter(self.queue.values()))
            if first.imports_since > self._oldest_requested_at:
                self._retire_older(first.imports_since)
            is_short = self._is_short(first)
            takers = self._idle or (self._running_low if is_short else None)
            if not takers:
                return
            if calls := self._take(min(share, BATCH_CALLS) if is_short else 1):
                worker, _ = takers.popitem()
                if is_short and not worker.calls:
                    self._running_low[worker] = None
                yield worker, _load(worker, calls)

    def _retire_older(self, time: float) -> None:
        """Not done at the reload itself, as the calls from before it still need the old code."""
        for worker in self.workers:
            if worker.requested_at < time and not worker.is_retiring:
                self.retire(worker)
                self.outdated.append(worker)
        times = (worker.requested_at for worker in self.workers if not worker.is_retiring)
        self._oldest_requested_at = min(times, default=math.inf)

    def _is_short(self, call: Call) -> bool:
        return (
            self._seconds.get(call.function.kind, math.inf) < BATCH_SECONDS
            and _size_bytes(call) < BATCH_BYTES
            and not call.is_suspect
        )

    def _take(self, most: int) -> list[Call]:
        calls: list[Call] = []
        seconds, size_bytes, function = 0.0, 0, None
        for call in self.queue.values():
            if calls and (
                call.imports_since > self._oldest_requested_at or not self._is_short(call)
            ):
                break
            calls.append(call)
            seconds += self._seconds.get(call.function.kind, math.inf)
            size_bytes += _size_bytes(call)
            if call.function is not function:
                function = call.function
                size_bytes += len(function.pickled)
            if len(calls) == most or seconds >= BATCH_SECONDS or size_bytes >= BATCH_BYTES:
                break
        for call in calls:
            del self.queue[call.number]
        return [call for call in calls if call.future.claim()]

    def take_report(self, worker: Worker, report: Report) -> list[Call]:
        """The calls that its replies answer."""
        if len(self._seconds) > _KINDS_TIMED:
            self._seconds.clear()
        answered = []
        for number, seconds, value, _ in report.replies:
            answered.append(call := worker.calls.pop(number))
            seconds += BATCH_SECONDS * len(value or b"") / BATCH_BYTES
            before = self._seconds.get(call.function.kind, seconds)
            self._seconds[call.function.kind] = before + (seconds - before) / 4
        self._requeue([worker.calls.pop(number) for number in report.returned])
        worker.is_stuck = report.is_stuck
        self._running_low.pop(worker, None)
        oldest = next(iter(worker.calls.values()), None)
        if worker.is_stuck:
            self._idle.pop(worker, None)
            if oldest:
                self._seconds.pop(oldest.function.kind, None)
        elif not worker.is_retiring:
            if not oldest:
                self._idle[worker] = None
            elif len(worker.calls) <= BATCH_CALLS and self._is_short(oldest):
                self._running_low[worker] = None
        return answered

    def lose(self, worker: Worker, *, has_died: bool) -> list[Call]:
        """Queue a worker's calls again, and return those that have had their last chance.

        Nobody knows which of several calls killed a worker, so none is blamed until it does so
        alone. A worker that was taken away is no call's fault.
        """
        self.retire(worker)
        self.workers.discard(worker)
        calls, worker.calls = list(worker.calls.values()), {}
        for call in calls:
            call.is_suspect |= has_died
            call.deaths += has_died and len(calls) == 1
            call.losses += not has_died
        self._requeue([call for call in calls if not self._is_spent(call)])
        return [call for call in calls if self._is_spent(call)]

    def repeat_on_newer_workers(self, calls: Sequence[Call]) -> None:
        """A worker requested after a call was submitted imports the file as it is by then."""
        for call in calls:
            call.imports_since = call.submitted_at
        self._requeue(calls)

    def _is_spent(self, call: Call) -> bool:
        return call.deaths > self._retries or call.losses >= MAX_LOSSES

    def _requeue(self, calls: Sequence[Call]) -> None:
        for call in reversed(calls):
            call.future.unclaim()
            self.queue[call.number] = call
            self.queue.move_to_end(call.number, last=False)


def _size_bytes(call: Call) -> int:
    return len(call.arguments) + call.input_bytes


def _inputs(call: Call) -> list[bytes]:
    return [each.pickled for each in call.inputs]


def _load(worker: Worker, calls: list[Call]) -> Batch:
    functions = {call.function.number: call.function.pickled for call in calls}
    forget = not functions.keys() <= worker.functions and (
        len(worker.functions) >= KEPT_FUNCTIONS or worker.function_bytes >= KEPT_FUNCTION_BYTES
    )
    if forget:
        worker.functions, worker.function_bytes = set(), 0
    new = {number: data for number, data in functions.items() if number not in worker.functions}
    worker.functions.update(new)
    worker.function_bytes += sum(map(len, new.values()))
    worker.calls.update((call.number, call) for call in calls)
    requests = [
        Request(
            c.number, c.function.number, c.arguments, _inputs(c) if c.inputs else (), c.versions
        )
        for c in calls
    ]
    return Batch(requests, new, forget)
