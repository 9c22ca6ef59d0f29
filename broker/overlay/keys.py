"""An instance's CURVE keys. Whoever can read its state directory is trusted, and nobody else."""

import contextlib
import re
from typing import NamedTuple

import zmq

from nestor.protocol.errors import StorageError
from nestor.protocol.wire import pack, unpack
from nestor.storage.state_dir import StateDir, write_private

_KEY = rb"[!-}]{40}"  # as text, in Z85


class Keys(NamedTuple):
    server_public: bytes
    server_secret: bytes
    client_public: bytes
    client_secret: bytes


def new_keys() -> Keys:
    return Keys(*zmq.curve_keypair(), *zmq.curve_keypair())


def read_keys(state_dir: StateDir) -> Keys:
    with contextlib.suppress(ValueError, TypeError):
        keys = Keys._make(unpack(state_dir.keys.read_bytes()))
        if all(re.fullmatch(_KEY, key) for key in keys):
            return keys
    raise StorageError(f"{state_dir.keys} is damaged; stop the instance, and remove the file")


def ensure_keys(state_dir: StateDir) -> Keys:
    """Only the leader calls this. Keys outlast it, because its followers and clients may."""
    if not state_dir.keys.exists():
        write_private(state_dir.keys, pack(new_keys()))
    return read_keys(state_dir)
