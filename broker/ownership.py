"""Claiming a state directory, and keeping it. storage/owner.py has the record itself."""

import contextlib
import os
import socket
import sys
import time
from typing import NamedTuple

from nestor.protocol.errors import RefusedError
from nestor.protocol.formats.quantities import format_duration
from nestor.protocol.requests import Envelope, Reply
from nestor.protocol.settings import Settings
from nestor.protocol.wire import VERSION, FrameReader, frame, pack, unpack
from nestor.storage import owner as records
from nestor.storage.owner import Owner, Record
from nestor.storage.state_dir import StateDir

POLL_SECONDS = 0.05
PROBE_SECONDS = 5.0
DEPOSED = 71  # the exit status of a leader that has lost its state directory


class Owned(NamedTuple):
    """How a supervisor came to own its state directory."""

    number: int  # of its owner record
    waited_out_lease: bool


def claim(state_dir: StateDir, owner: Owner) -> Owned:
    while True:
        record = records.read_record(state_dir)
        waited = False
        if record.owner and records.is_local(record.owner):
            found = _probe(record.owner.socket_path)
            if found == "leaving":
                time.sleep(POLL_SECONDS)
                continue
            if found == "alive":
                raise _taken(state_dir, record.owner)
            if found == "silent":
                waited = _wait_out(state_dir, record)
        elif record.owner:
            waited = _wait_out(state_dir, record)
        if records.succeed(state_dir, record, owner):
            return Owned(record.number + 1, waited)


def _probe(socket_path: str) -> str:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(PROBE_SECONDS)
        frames = FrameReader()
        try:
            probe.connect(socket_path)
            probe.sendall(frame(pack(Envelope(VERSION, os.urandom(8), 1, 1, "info", {}))))
            while data := probe.recv(2**16):
                for payload in frames.feed(data):
                    reply = Reply._make(unpack(payload))
                    return (
                        "leaving" if reply.error or reply.body["state"] == "stopping" else "alive"
                    )
        except ConnectionRefusedError:
            return "dead"
        except ConnectionError:
            pass
        except OSError:  # it hangs, or the socket is not where we can see it
            return "silent"
    return "leaving"


def _wait_out(state_dir: StateDir, record: Record) -> bool:
    """Watch a record for the length of its lease; False if it was given up meanwhile."""
    assert record.owner
    seconds = record.owner.expiry_seconds
    print(
        f"nestor: waiting up to {format_duration(seconds)} for the lease of the leader on "
        f"{record.owner.host} to run out",
        file=sys.stderr,
    )
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(POLL_SECONDS * 4)
        latest = records.read_record(state_dir)
        if latest.owner is None:
            return False
        if latest != record:
            raise _taken(state_dir, latest.owner)
    return True


def _taken(state_dir: StateDir, owner: Owner) -> RefusedError:
    return RefusedError(
        f"{state_dir.path} is in use by the instance running on {owner.host} (pid {owner.pid}); "
        "stop it, or name another state directory"
    )


class OwnerLease:
    """A leader's hold on its state directory. It writes nothing unless it has renewed lately."""

    def __init__(self, settings: Settings, number: int) -> None:
        self._state_dir = StateDir(settings.state_dir)
        self._number = number
        self._lease_seconds = settings.lease_seconds
        self.until = 0.0

    def renew(self) -> None:
        began = time.monotonic()
        try:
            renewed = records.renew(self._state_dir, self._number)
        except OSError:
            return  # the lease runs on, and may run out
        if not renewed:
            # Any clean-up might write to what is now another leader's. The launcher ends the tasks.
            with contextlib.suppress(OSError):  # the supervisor, which reads this, may be gone
                print("nestor: the state directory was taken over or removed", file=sys.stderr)
            os._exit(DEPOSED)
        self.until = began + self._lease_seconds

    def holds(self) -> bool:
        return time.monotonic() < self.until

    def check(self) -> None:
        if not self.holds():
            self.renew()
        if not self.holds():
            raise OSError("the owner record cannot be renewed")
