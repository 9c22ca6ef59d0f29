"""The rules for keys and values, which the store's clients and brokers share."""

from collections.abc import Iterator
from typing import NamedTuple

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError
from nestor.protocol.store import Stored

ABSENT: Stored = (0, None)

ROOT = ""
PAGE_BYTES = 2**20  # a reply that has reached this size takes no more
PLACE_BITS = 24  # of a change's position in the history; those above hold its version


class Arrival(NamedTuple):
    """One call of `fence`."""

    ticket: bytes  # names the call, so that it can be sent again
    party: str | None  # None: unlike any other
    task: str  # that the caller is part of, if any
    attempt: str  # differs when that task is run again
    writes: tuple[tuple[str, bytes], ...]


def check_key(key: object, what: str = "key") -> str:
    if not isinstance(key, str):
        raise RefusedError(f"a {what} is text, not {type(key).__name__}; write one like a.b.c")
    if len(key) > limits.NAME_CHARACTERS:
        raise RefusedError(f"a {what} is over {limits.NAME_CHARACTERS:,} characters; shorten it")
    if "" in key.split(".") or not key.isprintable():
        raise RefusedError(f"{key!r:.60} is not a {what}; join printable names with dots: a.b.c")
    return key


def check_directory(directory: object) -> str:
    """Like a key, but it may end with a dot, or be the root."""
    if directory in (ROOT, "."):
        return ROOT
    return check_key(directory.removesuffix(".") if isinstance(directory, str) else directory)


def check_value(key: str, packed: bytes) -> bytes:
    if len(packed) > limits.VALUE_BYTES:
        raise RefusedError(
            f"the value of {key!r:.60} is over the limit of {limits.VALUE_BYTES // 2**20} MiB; "
            "keep it in a file, and store the path"
        )
    return packed


def check_total(size_bytes: int) -> None:
    if size_bytes > limits.TRANSACTION_BYTES:
        raise RefusedError(
            f"these writes are over the limit of {limits.TRANSACTION_BYTES // 2**20} MiB "
            "for one commit; make several, or keep large data in files"
        )


def check_count(count: int) -> None:
    if not 1 <= count <= limits.TASKS_PER_JOB:
        raise RefusedError(
            f"a fence cannot have {count} parties; give a count from 1 to {limits.TASKS_PER_JOB:,}"
        )


def fence_key(fence: str) -> str:
    """Written each time the fence passes. No user's key begins with a dot."""
    return f".{fence}"


def enclosing(key: str) -> Iterator[str]:
    """The key, and each directory above it."""
    yield key
    while key:
        key = key.rpartition(".")[0]
        yield key


def end_of(version: int) -> int:
    """The position in the history after every change of this version."""
    return ((version + 1) << PLACE_BITS) - 1


def weight(key: str, value: bytes | None) -> int:
    """About how many bytes it takes to keep or send them."""
    return 64 + len(key) + len(value or b"")
