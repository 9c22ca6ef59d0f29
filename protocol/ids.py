"""Job ids as users write them: `12`, element `12_7`, elements `12_[1-9]`, and `12/3` in a child."""

import re
from typing import NamedTuple

from nestor.protocol.arrays import Ranges, parse_indexes
from nestor.protocol.errors import RefusedError

_ID = re.compile(r"([0-9]{1,18})(?:_(?:([0-9]{1,18})|\[([^\]]+)\]))?")


class JobId(NamedTuple):
    """A job of one instance, or some of its elements."""

    job: int
    index: int | None = None  # type: ignore[assignment]  # hides tuple.index
    indexes: Ranges = ()

    @property
    def selection(self) -> Ranges:
        """The indexes that were named; empty if the whole job is meant."""
        return self.indexes if self.index is None else ((self.index, self.index, 1),)


def parse_id(text: str) -> JobId:
    match = _ID.fullmatch(text)
    if not match:
        raise RefusedError(f"{text!r:.60} is not a job id; ids look like 12, 12_7 or 12/3")
    job, index, indexes = match.groups()
    return JobId(int(job), int(index) if index else None, parse_indexes(indexes) if indexes else ())


def format_id(job: int, index: int | None = None) -> str:
    return str(job) if index is None else f"{job}_{index}"


def split_path(text: str) -> tuple[str, str]:
    """Split `12/3/4` into the way to an instance, `12/3`, and the id there, `4`."""
    path, _, local = text.rpartition("/")
    return path, local
