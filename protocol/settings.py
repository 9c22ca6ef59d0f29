"""How an instance is started: the options of `nestor start`, as its processes hand them on."""

from typing import NamedTuple

from nestor.protocol.spec import to_fields
from nestor.protocol.wire import pack, unpack

MACHINE_SUFFIX = ".graph"  # of a `machine` that was given as a graph, in the state directory
_MAX_STOP_BEFORE_SECONDS = 30.0  # by default; a tenth of the time if that is less


class Settings(NamedTuple):
    state_dir: str
    command: tuple[bytes, ...] = ()
    cwd: bytes = b"/"
    script: bytes | None = None  # in a child, the stored copy of COMMAND's first word
    remote_command: bool = False  # a client stands in for COMMAND, and says when it has ended
    keep_alive: bool = False
    resume: bool = False
    ignore_failures: bool = False
    scheduler: str | None = None
    placement: str | None = None
    predictor: str | None = None
    machine: str | None = None
    cores: int | None = None
    resources: tuple[tuple[str, int], ...] = ()
    io: int | None = None
    time_limit: float | None = None
    stop_before: float | None = None
    hosts: tuple[str, ...] = ()
    listen: bool = False
    interface: str | None = None
    emulate: bool = False
    nodes: int | None = None
    fan_out: int = 32
    lease_seconds: float = 20.0
    grace_seconds: float = 5.0
    in_allocation: bool = False  # of a batch system; set by the supervisor
    # Only for the brokers of `nestor join`:
    joins: bool = False
    leave_at: float | None = None  # Unix seconds
    idle_seconds: float | None = None
    # Only in a child:
    parent_job: int | None = None
    is_worker: bool = False  # of a fan-out
    depth: int = 0
    # Names one life of the supervisor, so that followers of an earlier one stay out.
    generation: str = ""

    @property
    def heartbeat_seconds(self) -> float:
        return self.lease_seconds / 10

    @property
    def expiry_seconds(self) -> float:
        """The lease and its margin: after this silence, a peer has surely killed its tasks."""
        return self.lease_seconds * 1.25

    def stop_time(self, start: float, end: float) -> float:
        """When to stop work on nodes that are held from `start` until `end`."""
        default = min(_MAX_STOP_BEFORE_SECONDS, (end - start) / 10)
        return end - (default if self.stop_before is None else self.stop_before)


def pack_settings(settings: Settings) -> bytes:
    return pack(to_fields(settings))


def unpack_settings(data: bytes) -> Settings:
    return Settings(**unpack(data))
