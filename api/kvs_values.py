"""What goes into the store and what comes out: values, transactions, entries and changes."""

import operator
from typing import Any, NamedTuple, Self

import msgpack

from nestor.kvs.keys import check_key, check_value
from nestor.protocol.errors import RefusedError
from nestor.protocol.store import Step, Verb
from nestor.protocol.wire import unpack


class Entry(NamedTuple):
    value: Any
    version: int  # of the commit that wrote it; 0 if there is no such key


class Change(NamedTuple):
    version: int
    key: str
    value: Any
    deleted: bool = False


class Committed(NamedTuple):
    version: int
    results: list[Any]  # for each step: a new sum, a new length, a count of deleted keys, or None


class Transaction:
    """Steps that `kvs.commit` takes in order, all or none. Each method returns the transaction."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def put(self, key: str, value: Any) -> Self:
        return self._add("put", key, value)

    def delete(self, key: str, recursive: bool = False) -> Self:
        return self._add("delete_all" if recursive else "delete", key, None)

    def increment(self, key: str, amount: float = 1) -> Self:
        return self._add("increment", key, amount)

    def append(self, key: str, item: Any) -> Self:
        return self._add("append", key, item)

    def expect(self, key: str, value: Any) -> Self:
        """Raise ConflictError unless the key has this value."""
        return self._add("expect", key, value)

    def expect_version(self, key: str, version: int) -> Self:
        """Raise ConflictError unless that commit wrote the key last. 0: unless it is absent."""
        return self._add("expect_version", key, to_natural(version, "version"))

    def _add(self, verb: Verb, key: str, operand: Any) -> Self:
        self.steps.append((verb, key, encode(key, operand)))
        return self


def encode(key: str, value: Any) -> bytes:
    check_key(key)
    try:
        packed = msgpack.packb(value, default=_to_plain, unicode_errors="surrogateescape")
    except (TypeError, ValueError, OverflowError) as error:
        raise RefusedError(
            f"the value of {key!r:.60} cannot be stored ({error}); convert it to plain data"
        ) from None
    return check_value(key, packed)


def _to_plain(value: Any) -> Any:
    if isinstance(value, int):
        raise OverflowError("an integer is over 64 bits")
    if hasattr(value, "dtype") and hasattr(value, "ndim"):
        if value.ndim:
            raise TypeError("it holds an array, which needs .tolist() or .tobytes()")
        if getattr(value.dtype, "kind", "O") in "biuf":
            return value.item()
    raise TypeError(f"msgpack has no {type(value).__name__}")


def decode(packed: bytes) -> Any:
    try:
        return msgpack.unpackb(packed, strict_map_key=False, unicode_errors="surrogateescape")
    except TypeError:  # a dict's key was a tuple, and a list cannot stand for that
        return unpack(packed)


def to_natural(value: Any, what: str) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**38:
        raise RefusedError(f"{value!r:.40} is not a {what}; give a whole number from 0 up")
    return operator.index(value)
