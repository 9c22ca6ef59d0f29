"""The messages of the key-value store. Values are packed by the client."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Verb = Literal["put", "delete", "delete_all", "increment", "append", "expect", "expect_version"]
Step = tuple[Verb, str, bytes]  # of a transaction: a verb, a key and a packed operand

Stored = tuple[int, bytes | None]  # the version that wrote a value, and the value

# A version, its small values (None: deleted), and the keys of its large ones.
Commit = tuple[int, Mapping[str, bytes | None], Sequence[str]]

# What became of an arrival: whether its round has passed, and that version or else the present one.
Admission = tuple[bool, int]


class Update(NamedTuple):
    start: int
    version: int
    commits: Sequence[Commit]  # every one after `start`, up to `version`
    entries: Sequence[tuple[str, int, bytes | None]] = ()  # that were asked for, as at `version`
