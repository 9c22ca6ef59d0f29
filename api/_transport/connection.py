"""Requests in flight to a live instance, kept across restarts of its leader.

One thread reads the replies. When the stream breaks it dials again and repeats every unanswered
request, which the leader applies once. It does so even while the program is busy elsewhere, since
jobs that are bound to this client last only as long as it comes back.
"""

import os
import select
import threading
import time
from _socket import MSG_DONTWAIT, MSG_NOSIGNAL, socket  # see dialing.py
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from nestor.api._transport.dialing import Dialer, has_stopped
from nestor.protocol import operations, wire
from nestor.protocol.errors import NestorError, RefusedError
from nestor.protocol.requests import Reply, Request

Deliver = Callable[[Reply], None]

_REDIAL_SECONDS = 0.01
_READ_BYTES = 2**18


class Connection:
    def __init__(self, dialer: Dialer, stream: socket) -> None:
        self._dialer = dialer
        self._token = os.urandom(12)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._stream: socket | None = stream  # None while it is being dialed again
        self._unsent = bytearray()
        self._unanswered: dict[int, tuple[bytes, Deliver]] = {}
        self._last_id = 0
        self._failure: NestorError | None = None
        self._wake = os.eventfd(0)
        self._thread = threading.Thread(target=self._run, name="nestor-client", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        """A fork has the stream but not the thread, and so needs a connection of its own."""
        return self._failure is None and self._pid == os.getpid()

    def send(self, request: Request[Any], deliver: Deliver) -> None:
        """Never blocks. `deliver` is called exactly once, from any thread."""
        with self._lock:
            if self._failure:
                deliver(Reply(0, type(self._failure).__name__, str(self._failure)))
                return
            request_id = self._last_id = self._last_id + 1
            oldest = next(iter(self._unanswered), request_id)
            name, arguments = request.operation.name, request.arguments
            payload = pack_checked((wire.VERSION, self._token, request_id, oldest, name, arguments))
            wire.check_size(len(payload))
            message = wire.frame(payload)
            self._unanswered[request_id] = (message, deliver)
            self._unsent += message
            self._write()
            if self._unsent:
                os.eventfd_write(self._wake, 1)

    def close(self) -> None:
        if self._pid == os.getpid():
            self._fail(NestorError("the client was closed before its request was answered"))
            self._thread.join()

    def _run(self) -> None:
        failure: NestorError = has_stopped(self._dialer.state_dir)
        try:
            while stream := self._stream:
                with closing(stream):
                    with suppress(ConnectionError):
                        self._exchange(stream)
                    self._use(None)
                if self._failure is None:
                    time.sleep(_REDIAL_SECONDS)
                    self._use(self._dialer.dial())
                    # A leader knows a client only by its requests.
                    self.send(operations.info(), lambda _: None)
        except NestorError as error:
            failure = error
        finally:
            self._fail(failure)
            os.close(self._wake)

    def _use(self, stream: socket | None) -> None:
        with self._lock:
            self._stream = stream
            self._unsent = bytearray().join(message for message, _ in self._unanswered.values())

    def _exchange(self, stream: socket) -> None:
        """Returns when the stream or this connection is closed."""
        reader, poller = wire.FrameReader(), select.poll()
        poller.register(self._wake, select.POLLIN)
        while self._failure is None:
            poller.register(stream, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            for descriptor, events in poller.poll():
                if descriptor == self._wake:
                    os.eventfd_read(self._wake)
                elif events == select.POLLOUT:
                    with self._lock:
                        self._write()
                elif data := stream.recv(_READ_BYTES):
                    for payload in reader.feed(data):
                        self._deliver(Reply._make(wire.unpack(payload)))
                else:
                    return

    def _write(self) -> None:
        if self._stream and self._unsent:
            with suppress(BlockingIOError, ConnectionError):  # the thread will see a break
                sent = self._stream.send(self._unsent, MSG_DONTWAIT | MSG_NOSIGNAL)
                del self._unsent[:sent]

    def _deliver(self, reply: Reply) -> None:
        with self._lock:
            request = self._unanswered.pop(reply.id, None)
        if request:
            request[1](reply)
        elif reply.id == 0:
            reply.result()  # the broker could not even read a request

    def _fail(self, failure: NestorError) -> None:
        with self._lock:
            if self._failure:
                return
            self._failure = failure
            os.eventfd_write(self._wake, 1)
            unanswered, self._unanswered = self._unanswered, {}
        for request_id, (_, deliver) in unanswered.items():
            deliver(Reply(request_id, type(failure).__name__, str(failure)))


def pack_checked(value: Any) -> bytes:
    """Pack values that a user gave."""
    try:
        return wire.pack(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise RefusedError(f"an argument cannot be sent ({error}); check its value") from None
