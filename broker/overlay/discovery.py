"""How a follower finds its leader, and learns that there will be none again."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from nestor.protocol.errors import NoInstanceError, StoppedError
from nestor.protocol.settings import Settings, unpack_settings
from nestor.storage.owner import read_record
from nestor.storage.state_dir import StateDir

_START_SECONDS = 120.0  # beyond a lease, which a new owner may have to wait out
_ABANDONED_LEASES = 10


def pauses(longest_seconds: float = 0.25) -> Iterator[float]:
    """Quick at first, then easy on a file system that every node is asking."""
    seconds = 0.01
    while True:
        yield seconds
        seconds = min(seconds * 1.3, longest_seconds)


class LeaderFinder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._state_dir = StateDir(settings.state_dir)
        self._found = False
        self._renewed_ns = 0
        self._give_up_at = time.monotonic() + settings.expiry_seconds + _START_SECONDS

    def address(self) -> str | None:
        """None while there is no leader yet. Raises StoppedError once the instance has ended."""
        address = None
        with contextlib.suppress(OSError):  # a shared file system may be away for a while
            address = self._read()
        if time.monotonic() > self._give_up_at:
            raise NoInstanceError(
                f"no leader has shown itself in {self._state_dir.path}; "
                "check that this host shares that directory"
            )
        return address

    def note_sign_of_life(self) -> None:
        self._give_up_at = time.monotonic() + _ABANDONED_LEASES * self._settings.lease_seconds

    def _read(self) -> str | None:
        endpoint = self._state_dir.read_endpoint()
        if endpoint is None or endpoint.generation != self._settings.generation:
            if self._found:
                raise StoppedError("the instance was resumed elsewhere, or removed")
            return None
        self._found = True
        record = read_record(self._state_dir)
        if record.owner is None:
            raise StoppedError("the instance has ended")
        if record.renewed_ns != self._renewed_ns:
            self._renewed_ns = record.renewed_ns
            self.note_sign_of_life()
        return endpoint.address


def settings_of_step(own: Settings) -> Settings:
    """The settings of rank 0. Left to choose, each rank has named a state directory of its own."""
    folder = Path(own.state_dir).parent
    deadline = time.monotonic() + own.expiry_seconds + _START_SECONDS
    for pause in pauses():
        for state_dir in map(StateDir, [Path(own.state_dir), *folder.glob("*")]):
            with contextlib.suppress(OSError, ValueError, TypeError):  # not all are instances
                endpoint = state_dir.read_endpoint()
                if endpoint and endpoint.generation == own.generation:
                    return unpack_settings(state_dir.settings.read_bytes())
        if time.monotonic() > deadline:
            break
        time.sleep(pause)
    raise NoInstanceError(
        f"rank 0 has started no instance in {folder}; give a --state-dir that every node shares"
    )
