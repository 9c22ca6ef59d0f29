"""Writing to the store: transactions become numbered commits, with a bounded history."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nestor.kvs import keyspace
from nestor.kvs.keys import ABSENT, PLACE_BITS, check_total, check_value, weight
from nestor.kvs.mirror import summarise
from nestor.protocol import limits
from nestor.protocol.errors import ConflictError, RefusedError
from nestor.protocol.store import Commit, Step, Stored
from nestor.protocol.wire import pack, unpack
from nestor.storage.statements import replace

_COMPACT_EVERY_BYTES = 2**20

Writes = dict[str, bytes | None]


class Writer:
    """Gathers the commits of one database transaction. `save` writes them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.version, self._total_bytes = keyspace.head(database)
        self._saved_bytes = self._total_bytes
        self._unsaved: dict[str, Stored] = {}
        self._changes: list[tuple[int, int, str, bytes | None]] = []
        self._commits: list[Commit] = []

    def transact(self, steps: Sequence[Step]) -> tuple[int, list[Any]]:
        """Take every step or none. Returns the version, and a result for each step."""
        writes: Writes = {}
        results = [self._take(step, writes) for step in steps]
        check_total(sum(len(value or b"") for value in writes.values()))
        return self.commit(writes), results

    def commit(self, writes: Mapping[str, bytes | None]) -> int:
        """Where nothing is written, the version stays."""
        if writes:
            self.version += 1
            for position, (key, value) in enumerate(writes.items(), self.version << PLACE_BITS):
                self._total_bytes += weight(key, value)
                self._changes.append((position, self._total_bytes, key, value))
                self._unsaved[key] = ABSENT if value is None else (self.version, value)
            self._commits.append(summarise(self.version, writes))
        return self.version

    def save(self) -> list[Commit]:
        database, unsaved = self.database, self._unsaved
        replace(database, "entries", [(k, *new) for k, new in unsaved.items() if new[0]])
        if deleted := [(key,) for key, new in unsaved.items() if not new[0]]:
            database.executemany("DELETE FROM entries WHERE key = ?", deleted)
        replace(database, "changes", self._changes)
        if self._total_bytes // _COMPACT_EVERY_BYTES > self._saved_bytes // _COMPACT_EVERY_BYTES:
            self._compact()
        return self._commits

    def _compact(self) -> None:
        """Whole commits go, and never the latest, which holds the store's version."""
        (position,) = self.database.execute(
            "SELECT position FROM changes WHERE total_bytes > ? ORDER BY position LIMIT 1",
            (self._total_bytes - limits.HISTORY_BYTES,),
        ).fetchone()
        first_kept = position >> PLACE_BITS << PLACE_BITS
        self.database.execute("DELETE FROM changes WHERE position < ?", (first_kept,))

    def _take(self, step: Step, writes: Writes) -> Any:
        verb, key, operand = step
        if verb == "put":
            writes[key] = operand
            return None
        if verb == "delete_all":
            return self._delete([key, *self._keys_below(key, writes)], writes)
        if verb == "delete":
            return self._delete([key], writes)
        present = self._value(key, writes)
        if verb == "increment":
            writes[key] = total = _sum(key, present, operand)
            return unpack(total)
        if verb == "append":
            writes[key], length = _appended(key, present, operand)
            return length
        if verb == "expect":
            if present is None or (present != operand and unpack(present) != unpack(operand)):
                raise ConflictError(f"{key!r:.60} has not the expected value; read it again")
        elif (version := self._stored(key)[0]) != unpack(operand):
            if not unpack(operand):
                raise ConflictError(f"{key!r:.60} exists already; read it, or use another key")
            found = f"is at version {version}" if version else "does not exist"
            raise ConflictError(f"{key!r:.60} {found}, which was not expected; read it again")
        return None

    def _stored(self, key: str) -> Stored:
        return self._unsaved.get(key) or keyspace.get(self.database, key)

    def _value(self, key: str, writes: Writes) -> bytes | None:
        return writes[key] if key in writes else self._stored(key)[1]

    def _keys_below(self, directory: str, writes: Writes) -> list[str]:
        low, high = keyspace.bounds(directory)
        query = "SELECT key FROM entries WHERE key > ? AND key < ?"
        saved = {key for (key,) in self.database.execute(query, (low, high))}
        return sorted(saved.union(k for k in (*self._unsaved, *writes) if k.startswith(low)))

    def _delete(self, keys: Iterable[str], writes: Writes) -> int:
        present = [key for key in keys if self._value(key, writes) is not None]
        writes.update(dict.fromkeys(present))
        return len(present)


def _sum(key: str, present: bytes | None, operand: bytes) -> bytes:
    old, amount = unpack(present) if present else 0, unpack(operand)
    if type(amount) not in (int, float):
        raise RefusedError(f"{amount!r:.40} is not a number; increment by an integer or a float")
    if type(old) not in (int, float):
        raise RefusedError(f"{key!r:.60} does not hold a number; put one there, or delete it")
    try:
        return pack(old + amount)
    except OverflowError:
        raise RefusedError(f"{key!r:.60} would not fit in 64 bits; count in floats") from None


def _appended(key: str, present: bytes | None, item: bytes) -> tuple[bytes, int]:
    """The packed list with one more item, and its length. Only its header is read."""
    packed = present or pack([])
    if packed[0] >> 4 == 0x9:
        length, start = packed[0] & 0xF, 1
    elif start := {0xDC: 3, 0xDD: 5}.get(packed[0], 0):
        length = int.from_bytes(packed[1:start])
    else:
        raise RefusedError(f"{key!r:.60} does not hold a list; put one there, or delete it")
    header = b"\xdd" + (length + 1).to_bytes(4)
    return check_value(key, header + packed[start:] + item), length + 1
