"""The launcher's event loop: a bare epoll, since asyncio would double its size and its cost."""

import os
import select
from collections.abc import Callable


class Poller:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], object]] = {}

    def watch(
        self, descriptor: int, callback: Callable[[], object], events: int = select.EPOLLIN
    ) -> None:
        """The callback may be called when there is nothing to do, as descriptors are reused."""
        self._epoll.register(descriptor, events)
        self._callbacks[descriptor] = callback

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def close(self, descriptor: int) -> None:
        self.forget(descriptor)
        os.close(descriptor)

    def wait(self, timeout_seconds: float, after_each: Callable[[], object]) -> None:
        for descriptor, _ in self._epoll.poll(timeout_seconds, 64):
            if callback := self._callbacks.get(descriptor):
                callback()
                after_each()


class Outlet:
    """Writes to a descriptor without ever blocking. Data for a reader that is gone is dropped."""

    def __init__(
        self, poller: Poller, descriptor: int, drained: Callable[[], object] = lambda: None
    ) -> None:
        os.set_blocking(descriptor, False)
        self.broken = False
        self.backlog = bytearray()
        self._poller = poller
        self._descriptor = descriptor
        self._drained = drained
        self._watched = False

    def write(self, data: bytes) -> None:
        self.backlog += data
        self._send()

    def close(self) -> None:
        self._poller.close(self._descriptor)

    def _send(self) -> None:
        try:
            del self.backlog[: os.write(self._descriptor, self.backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self.broken = True
            self.backlog.clear()
        if self.backlog and not self._watched:
            self._poller.watch(self._descriptor, self._send, select.EPOLLOUT)
        elif self._watched and not self.backlog:
            self._poller.forget(self._descriptor)
        self._watched = bool(self.backlog)
        if not self.backlog:
            self._drained()
