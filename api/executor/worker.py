"""A worker: it runs batches of calls, one call after another.

A batch is sent in the belief that its calls are short. A second thread watches for one that is
not, and then reports what has finished and hands back what waits, so that no call is held up.
"""

import io
import os
import sys
import threading
import time
import traceback
from collections import deque
from typing import Any

from nestor.api.executor import pickling
from nestor.api.executor.messages import (
    CODEC,
    OTHER_VERSION,
    Batch,
    Message,
    Ready,
    Reply,
    Report,
    Request,
)
from nestor.api.executor.sockets import Contact, dial
from nestor.api.executor.versions import Checker
from nestor.protocol.errors import NestorError

_WATCH_MILLISECONDS = 50


def work(
    started_at: float,
    requested_at: float,
    contact: tuple[str, bytes, bytes],
    initializer: bytes | None,
    client_started_at: float,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # for `nestor logs`, and in case it is killed
    try:
        worker = _Worker(Contact(*contact), Checker(client_started_at))
    except NestorError as error:
        sys.exit(str(error))
    if initializer:
        pickling.initialize(initializer)
    worker.serve(time.monotonic() - started_at, requested_at)


class _Function:
    """Unpickled within a call, to which any failure belongs. A constant one is then kept warm."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._kept: Any = None

    def load(self) -> Any:
        if self._kept is not None:
            return self._kept
        function, is_constant = pickling.load_from_client(self._pickled)
        self._kept = function if is_constant else None
        return function


class _Worker:
    def __init__(self, contact: Contact, checker: Checker) -> None:
        self._checker = checker
        self._socket, self._breaks = dial(contact)
        self._socket_lock = threading.Lock()
        self._functions: dict[int, _Function] = {}
        # Both threads take from these, which is safe an item at a time.
        self._waiting: deque[tuple[Request, _Function]] = deque()
        self._replies: deque[Reply] = deque()
        self._running: int | None = None  # the number of the batch
        self._dismissed = False
        threading.Thread(target=self._watch, name="nestor-watch", daemon=True).start()

    def serve(self, age_seconds: float, requested_at: float) -> None:
        pid, batches = os.getpid(), 0
        with self._socket_lock:
            self._send(Ready(int(os.environ["NESTOR_JOB_ID"]), age_seconds, requested_at))
            self._receive()
        while not self._dismissed:
            self._running = batches = batches + 1
            while taken := self._take():
                self._replies.append(_run(*taken, self._checker))
                if os.getpid() != pid:
                    os._exit(0)  # the call forked, and this copy must not answer too
            with self._socket_lock:
                self._running = None
                self._send(Report(_drain(self._replies), (), False))
                self._receive()

    def _take(self) -> tuple[Request, _Function] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _send(self, message: Message) -> None:
        self._socket.send(CODEC.pack([message]), copy=False)

    def _receive(self, into: deque[tuple[Request, _Function]] | None = None) -> None:
        (message,) = CODEC.unpack(self._socket.recv())
        if not isinstance(message, Batch):
            self._dismissed = True
            return
        if message.forget:
            self._functions.clear()
        self._functions |= {number: _Function(data) for number, data in message.functions.items()}
        (self._waiting if into is None else into).extend(
            (request, self._functions[request[1]]) for request in message.requests
        )

    def _watch(self) -> None:
        seen = reported = None
        while not self._breaks.poll(_WATCH_MILLISECONDS):
            batch, is_slow = self._running, self._running == seen
            seen = batch
            if batch and is_slow and self._socket_lock.acquire(blocking=False):
                if self._running == batch:
                    self._hand_back(again=batch == reported)
                    reported = batch
                self._socket_lock.release()
        print("the connection to the client has closed", file=sys.stderr, flush=True)
        os._exit(0)

    def _hand_back(self, *, again: bool) -> None:
        unbegun = deque(_drain(self._waiting))
        while self._socket.poll(0):
            self._receive(unbegun)
        if unbegun or self._replies or not again:
            returned = [request[0] for request, _ in unbegun]
            self._send(Report(_drain(self._replies), returned, True))


def _drain(shared: deque[Any]) -> list[Any]:
    taken = []
    try:
        while True:
            taken.append(shared.popleft())
    except IndexError:
        return taken


def _run(request: Request, function: _Function, checker: Checker) -> Reply:
    call, _, arguments, inputs, versions = request
    began = time.perf_counter()
    try:
        if versions and (objection := checker.objection(versions)):
            value = pickling.dump_for_client(objection, "the exception")
            return Reply(call, time.perf_counter() - began, value, OTHER_VERSION)
        loaded = function.load()
        args, kwargs = pickling.load_from_client(arguments, inputs)
        value = pickling.dump_for_client(loaded(*args, **kwargs), "the result")
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # less this one
        text = "".join(traceback.format_exception(type(error), error, frames))
        try:
            pickled = pickling.dump_for_client(error, "the exception")
        except Exception:
            pickled = None
        text = text.encode(errors="backslashreplace").decode()
        return Reply(call, time.perf_counter() - began, pickled, text)
    return Reply(call, time.perf_counter() - began, value, None)
