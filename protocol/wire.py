"""Bytes on a stream: msgpack values, each behind its length."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

import msgpack

from nestor.protocol import limits
from nestor.protocol.errors import RefusedError

VERSION = 2  # of every message: between a client and a broker, and between brokers

_LENGTH = struct.Struct("<I")


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogateescape")
    return packed


def unpack(data: bytes) -> Any:
    """Arrays come back as tuples, which are hashable and cheaper than lists."""
    return msgpack.unpackb(
        data, use_list=False, strict_map_key=False, unicode_errors="surrogateescape"
    )


def frame(payload: bytes) -> bytes:
    return _LENGTH.pack(len(payload)) + payload


def check_size(size_bytes: int) -> None:
    if size_bytes > limits.MESSAGE_BYTES:
        raise RefusedError(
            f"a message of {size_bytes:,} bytes is over the limit of {limits.MESSAGE_BYTES:,}; "
            "send the work in parts"
        )


class FrameReader:
    """Cuts a stream into frames."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        buffer = self._buffer
        buffer += data
        frames = []
        start = 0
        while len(buffer) - start >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(buffer, start)
            check_size(length)
            end = start + _LENGTH.size + length
            if end > len(buffer):
                break
            frames.append(bytes(memoryview(buffer)[start + _LENGTH.size : end]))
            start = end
        del buffer[:start]
        return frames


Message = TypeVar("Message", bound=tuple[Any, ...])


class Codec(Generic[Message]):
    """Packs batches of flat named tuples, for peers that run the same version and are trusted."""

    def __init__(self, kinds: Mapping[int, type[Message]]) -> None:
        """`kinds` has each type under its tag on the wire. A tag is never given to another type."""
        self._kinds = dict(kinds)
        self._tags = {kind: tag for tag, kind in kinds.items()}

    def pack(self, messages: Iterable[Message]) -> bytes:
        tags = self._tags
        return pack([(tags[type(message)], message) for message in messages])

    def unpack(self, data: bytes) -> list[Message]:
        kinds = self._kinds
        return [tuple.__new__(kinds[tag], fields) for tag, fields in unpack(data)]
