"""What a client is told about jobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nestor.protocol.states import ACTIVE, COMPLETED

Stream = Literal["stdout", "stderr", "notice"]


@dataclass
class JobStatus:
    """A job, an array or an element at one moment. Times are Unix seconds."""

    id: str
    name: str
    state: str
    reason: str | None
    exit_code: int | None
    signal: int | None
    attempts: int
    nodes: list[str]
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    expected_start: float | None
    command: list[str]
    priority: int
    time_limit: float | None
    is_child: bool
    # Only of an element:
    index: int | None = None
    item: str | None = None
    row: dict[str, str] | None = None
    # Only of an array: its elements by state, and the pending ones by reason.
    counts: dict[str, int] | None = None
    reasons: dict[str, int] | None = None

    @classmethod
    def from_record(cls, record: Mapping[str, Any], prefix: str = "") -> "JobStatus":
        status = cls(**record)
        status.id = prefix + status.id
        status.nodes, status.command = list(status.nodes), list(status.command)
        return status

    @property
    def ended(self) -> bool:
        return self.state not in ACTIVE

    @property
    def exit_status(self) -> int:
        """As a shell would report it. Only a job that completed has 0."""
        if self.state == COMPLETED:
            return 0
        return 128 + self.signal if self.signal else self.exit_code or 1

    def to_json(self) -> dict[str, Any]:
        fields = dict(vars(self))
        if self.index is None:
            del fields["index"], fields["item"]
        for name in ("row", "counts", "reasons"):
            if fields[name] is None:
                del fields[name]
        return fields


class Event(NamedTuple):
    time: float
    job: str | None  # None if it concerns the instance
    kind: str
    detail: str | None


class Purged(NamedTuple):
    """What a purge has freed. The bytes include what an interrupted one had left."""

    jobs: list[str]
    freed_bytes: int


class Output(NamedTuple):
    """A piece of what a task wrote, or a notice from Nestor about it."""

    job: str
    rank: int
    stream: Stream
    data: bytes
