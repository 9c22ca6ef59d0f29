"""The launcher's end of the socket to its broker.

The broker replaces a launcher that falls silent. So that a slow launcher is not taken for a hung
one, it calls `keep_in_touch` between any two steps that may block.
"""

import math
import os
import time
from collections.abc import Callable

from nestor.broker.node.poller import Outlet, Poller
from nestor.protocol.orders import ORDERS, REPORTS, Order, OutputBegan, Report
from nestor.protocol.wire import FrameReader, frame

# For reports that no core is waiting on. With many nodes, their number is what costs the leader.
REPORT_DELAY_SECONDS = 0.1


class BrokerChannel:
    def __init__(
        self,
        poller: Poller,
        descriptor: int,
        heartbeat_seconds: float,
        receive: Callable[[Order], None],
    ) -> None:
        self.is_open = True
        self._descriptor = descriptor
        self._heartbeat_seconds = heartbeat_seconds
        self._receive = receive
        self._frames = FrameReader()
        self._outlet = Outlet(poller, os.dup(descriptor))
        self._reports: list[Report] = []
        self._report_at = math.inf
        self._heartbeat_at = 0.0
        poller.watch(descriptor, self._read)

    @property
    def has_backlog(self) -> bool:
        return bool(self._outlet.backlog)

    @property
    def due_at(self) -> float:
        """When it next has something to send."""
        return min(self._report_at, self._heartbeat_at)

    def report(self, report: Report, *, urgent: bool = True) -> None:
        self._reports.append(report)
        if urgent and type(report) is not OutputBegan:
            self._report_at = 0
        elif self._report_at == math.inf:
            self._report_at = time.monotonic() + REPORT_DELAY_SECONDS

    def send_due_reports(self) -> None:
        if time.monotonic() >= self._report_at:
            self.send(self._reports)
            self._reports.clear()
            self._report_at = math.inf

    def send(self, batch: list[Report]) -> None:
        self._outlet.write(frame(REPORTS.pack(batch)))

    def keep_in_touch(self) -> None:
        """Once a heartbeat, send an empty batch and read the orders that have come."""
        if (now := time.monotonic()) >= self._heartbeat_at:
            self._heartbeat_at = now + self._heartbeat_seconds
            self.send([])
            self._read()

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, 2**18)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self.is_open = bool(data)
        for payload in self._frames.feed(data):
            for order in ORDERS.unpack(payload):
                self._receive(order)
