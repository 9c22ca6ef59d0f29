"""Attempts that stand by for a slot, so that no core waits for a round trip to the leader."""

import math
from collections import deque
from collections.abc import Callable

from nestor.broker.node.launcher.environment import Environment
from nestor.protocol.orders import Launch, Report, Returned

# A queue that has not moved for this long is behind long jobs, and the leader may know better.
STALL_SECONDS = 0.2

Standby = tuple[Launch, Environment]


class _Queue:
    def __init__(self) -> None:
        self.slots = 0
        self.waiting: deque[Standby] = deque()
        self.moved_at = 0.0
        self.high_water = 0


class StandbyQueues:
    def __init__(self, report: Callable[[Report], None]) -> None:
        self._report = report
        self._queues: dict[int, _Queue] = {}

    def slot_taken(self, queue_id: int) -> None:
        if queue_id not in self._queues:
            self._queues[queue_id] = _Queue()
        self._queues[queue_id].slots += 1

    def stand_by(self, standby: Standby, now: float) -> None:
        queue = self._queues.get(standby[0].standby_queue)
        if queue is None:
            self._report(Returned(standby[0].attempt))
            return
        if not queue.waiting:
            queue.moved_at = now
        queue.waiting.append(standby)
        queue.high_water = len(queue.waiting)

    def pass_slot(self, queue_id: int, now: float) -> Standby | None:
        """Who takes a slot that has just been left, if anyone."""
        queue = self._queues[queue_id]
        if queue.waiting:
            queue.moved_at = now
            return queue.waiting.popleft()
        queue.slots -= 1
        if not queue.slots:
            del self._queues[queue_id]
        return None

    def has_plenty(self, queue_id: int) -> bool:
        queue = self._queues[queue_id]
        return len(queue.waiting) > max(queue.slots, queue.high_water // 3)

    def withdraw(self, attempt: int) -> None:
        for queue in self._queues.values():
            for standby in queue.waiting:
                if standby[0].attempt == attempt:
                    queue.waiting.remove(standby)
                    self._report(Returned(attempt))
                    return

    def give_back(self, stalled_before: float = math.inf) -> None:
        for queue in self._queues.values():
            while queue.waiting and queue.moved_at <= stalled_before:
                self._report(Returned(queue.waiting.popleft()[0].attempt))

    def next_stall(self) -> float:
        moves = [queue.moved_at for queue in self._queues.values() if queue.waiting]
        return min(moves, default=math.inf) + STALL_SECONDS
