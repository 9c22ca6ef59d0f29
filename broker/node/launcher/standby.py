"""Attempts that stand by for a seat, so that no core waits for a round trip to the leader."""

import math
from collections import deque
from collections.abc import Callable

from nestor.broker.node.launcher.environment import Environment
from nestor.protocol.orders import Launch, Report, Returned

# A lane that has not moved for this long is behind long jobs, and the leader may know better.
STALL_SECONDS = 0.2

Standby = tuple[Launch, Environment]


class _Lane:
    def __init__(self) -> None:
        self.seats = 0
        self.waiting: deque[Standby] = deque()
        self.moved_at = 0.0
        self.high_water = 0


class Lanes:
    def __init__(self, report: Callable[[Report], None]) -> None:
        self._report = report
        self._lanes: dict[int, _Lane] = {}

    def seat_taken(self, lane_id: int) -> None:
        if lane_id not in self._lanes:
            self._lanes[lane_id] = _Lane()
        self._lanes[lane_id].seats += 1

    def stand_by(self, standby: Standby, now: float) -> None:
        lane = self._lanes.get(standby[0].lane)
        if lane is None:
            self._report(Returned(standby[0].attempt))
            return
        if not lane.waiting:
            lane.moved_at = now
        lane.waiting.append(standby)
        lane.high_water = len(lane.waiting)

    def pass_seat(self, lane_id: int, now: float) -> Standby | None:
        """Who takes a seat that has just been left, if anyone."""
        lane = self._lanes[lane_id]
        if lane.waiting:
            lane.moved_at = now
            return lane.waiting.popleft()
        lane.seats -= 1
        if not lane.seats:
            del self._lanes[lane_id]
        return None

    def well_stocked(self, lane_id: int) -> bool:
        lane = self._lanes[lane_id]
        return len(lane.waiting) > max(lane.seats, lane.high_water // 3)

    def withdraw(self, attempt: int) -> None:
        for lane in self._lanes.values():
            for standby in lane.waiting:
                if standby[0].attempt == attempt:
                    lane.waiting.remove(standby)
                    self._report(Returned(attempt))
                    return

    def give_back(self, stalled_before: float = math.inf) -> None:
        for lane in self._lanes.values():
            while lane.waiting and lane.moved_at <= stalled_before:
                self._report(Returned(lane.waiting.popleft()[0].attempt))

    def next_stall(self) -> float:
        moves = [lane.moved_at for lane in self._lanes.values() if lane.waiting]
        return min(moves, default=math.inf) + STALL_SECONDS
