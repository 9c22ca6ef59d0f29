"""The output of many jobs: the few ids that ask for it, and the way to tell it apart again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from nestor.protocol.idset import IdSet

Piece = TypeVar("Piece", bound=tuple[str, int, str, bytes])  # job, rank, stream, data

_ELEMENTS_A_BATCH = 250


def batches(jobs: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Runs of rising elements of one array, each with the id that names it, as `5_[1-3,7-7]`."""
    array, indexes = "", list[int]()
    for job in jobs:
        owner, _, index = job.partition("_")
        goes_on = index and owner == array and 0 < len(indexes) < _ELEMENTS_A_BATCH
        if indexes and not (goes_on and int(index) > indexes[-1]):
            yield _batch(array, indexes)
            indexes = []
        if index:
            array = owner
            indexes.append(int(index))
        else:
            yield job, [job]
    if indexes:
        yield _batch(array, indexes)


def _batch(array: str, indexes: list[int]) -> tuple[str, list[str]]:
    ranges = ",".join(f"{start}-{stop - 1}" for start, stop in IdSet.of(indexes).ranges())
    return f"{array}_[{ranges}]", [f"{array}_{index}" for index in indexes]


def by_job(pieces: Iterable[Piece], jobs: Sequence[str]) -> Iterator[Iterator[Piece]]:
    """The pieces of each job, which come in that order. Each is valid until the next is taken.

    A notice about a whole array goes with the element whose turn it is.
    """
    rest, later = iter(pieces), set(jobs)
    upcoming = next(rest, None)

    def own() -> Iterator[Piece]:
        nonlocal upcoming
        while upcoming and upcoming[0] not in later:
            yield upcoming
            upcoming = next(rest, None)

    for job in jobs:
        later.discard(job)
        yield (current := own())
        deque(current, maxlen=0)


def read_each(
    read: Callable[[str], Iterable[Piece]], jobs: Iterable[str]
) -> Iterator[Iterator[Piece]]:
    """Like `by_job`, for any jobs and elements. `read` gives the output that an id names."""
    for batch, members in batches(jobs):
        yield from by_job(read(batch), members)


def tails(pieces: Iterable[Piece], size_bytes: int) -> dict[str, bytes]:
    """The end of each stream."""
    ends = {"stdout": b"", "stderr": b"", "notice": b""}
    for _, _, stream, data in pieces:
        ends[stream] = (ends[stream] + data)[-size_bytes:]
    return ends
