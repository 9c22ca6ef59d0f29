"""Reaching the instance of a state directory, if it is live."""

import os
from _socket import AF_UNIX, socket  # the `socket` module adds enums that are slow to make

from nestor.protocol.errors import NoInstanceError, StoppedError
from nestor.storage.owner import Record, is_local, read_owner
from nestor.storage.resuming import resume_advice
from nestor.storage.state_dir import StateDir, parse_uri

ENDED_SUFFIX = ".ended"  # of a file beside the socket, once no leader will answer there


def has_ended(state_dir: StateDir) -> NoInstanceError:
    """The answer to a request that only a live instance can serve."""
    return NoInstanceError(f"the instance has ended; {resume_advice(state_dir)}")


def has_stopped(state_dir: StateDir) -> StoppedError:
    """The answer to a request that was still open when the instance ended."""
    return StoppedError(f"the instance has stopped; {resume_advice(state_dir)}")


class Dialer:
    def __init__(self, state_dir: StateDir, hint: str | None = None) -> None:
        self.state_dir = state_dir
        self._hint = hint
        self._expired: Record | None = None  # so that a dead host is waited for only once

    def dial(self) -> socket | None:
        """A stream to one of its brokers; None if the instance has ended or crashed."""
        if self._hint and (stream := _dial_path(self._hint)):
            return stream
        while True:
            record = read_owner(self.state_dir)
            if record.owner is None or record == self._expired:
                return None
            if is_local(record.owner):
                return _dial_path(record.owner.socket_path)
            from nestor.api._transport.remote import dial_remote  # ZeroMQ is slow to import

            if stream := dial_remote(self.state_dir, record):
                return stream
            self._expired = record

    def is_live(self) -> bool:
        if stream := self.dial():
            stream.close()
        return stream is not None


def is_live(state_dir: StateDir) -> bool:
    return Dialer(state_dir).is_live()


def _dial_path(path: str) -> socket | None:
    stream = socket(AF_UNIX)
    try:
        stream.settimeout(None)  # whatever default the program has set
        stream.connect(path)
    except OSError as error:
        stream.close()
        if isinstance(error, FileNotFoundError | ConnectionError):
            return None
        raise NoInstanceError(
            f"cannot connect to {path} ({error.strerror or error}); check who owns the instance"
        ) from None
    if _waits_for_this_command(path):
        stream.close()
        return None
    return stream


def _waits_for_this_command(path: str) -> bool:
    """Whether the leader has finished, and the socket stays open only until this COMMAND ends."""
    if "NESTOR_COMMAND" not in os.environ or not os.path.exists(path + ENDED_SUFFIX):
        return False
    return parse_uri(os.environ.get("NESTOR_URI", ""))[1] == path
