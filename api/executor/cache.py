"""Finished results, kept for later runs of a program.

A cache is a folder in which each executor appends to a file of its own, so that programs on
several hosts share it without locks. A file is `_MAGIC`, then records: a `_HEADER` and a pickle.
"""

import os
import struct
import threading
import time
import warnings
import zlib
from collections import Counter
from hashlib import blake2b
from io import FileIO
from pathlib import Path

from nestor.api.executor.fingerprints import DIGEST_BYTES
from nestor.protocol.errors import RefusedError, StorageError
from nestor.storage.state_dir import DEFAULT_PARENT, sync_path

_MAGIC = b"nestor results 1\n"
_SUFFIX = ".results"
_SYNC_SECONDS = 1.0
_HEADER = struct.Struct(f"<{DIGEST_BYTES}sQI")  # the key, and the pickle's length and checksum


def find_folder(cache: str | os.PathLike[str]) -> Path:
    if isinstance(cache, str) and os.sep not in cache:
        if cache in ("", ".", ".."):
            raise RefusedError(f"{cache!r} cannot name a cache; give a word or a path")
        return (DEFAULT_PARENT / "cache" / cache).absolute()
    return Path(cache).absolute()


class Cache:
    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{time.time_ns()}-{os.urandom(4).hex()}{_SUFFIX}"
        self._file: FileIO | None = None
        self._is_synced, self._has_failed = True, False
        self._closing = threading.Event()
        self._places: dict[bytes, tuple[Path, int]] = {}
        self._occurrences: Counter[bytes] = Counter()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(folder.glob(f"*{_SUFFIX}")):
                self._index(path)
        except OSError as error:
            raise StorageError(f"cannot use the cache {folder}: {error.strerror}") from None
        self._syncer = threading.Thread(target=self._keep_syncing, name="nestor-cache", daemon=True)
        self._syncer.start()

    def _index(self, path: Path) -> None:
        with path.open("rb") as file:
            magic, size_bytes = file.read(len(_MAGIC)), os.fstat(file.fileno()).st_size
            if magic != _MAGIC and magic.startswith(b"nestor results ") and magic.endswith(b"\n"):
                raise StorageError(f"{path} was written by a newer Nestor; use that one")
            offset = len(_MAGIC)
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                key, length, _ = _HEADER.unpack(header)
                end = offset + _HEADER.size + length
                if not length or end > size_bytes:
                    return  # a crash cut it off here
                self._places[key] = (path, offset)
                offset = file.seek(end)

    def next_key(self, fingerprint: bytes) -> bytes:
        """Equal calls may draw different random numbers, so each has a result of its own."""
        occurrence = self._occurrences[fingerprint] = self._occurrences[fingerprint] + 1
        return blake2b(b"%s%d" % (fingerprint, occurrence), digest_size=DIGEST_BYTES).digest()

    def get(self, key: bytes) -> bytes | None:
        if not (place := self._places.pop(key, None)):
            return None
        try:
            with place[0].open("rb") as file:
                file.seek(place[1])
                _, length, checksum = _HEADER.unpack(file.read(_HEADER.size))
                data = file.read(length)
        except (OSError, struct.error):
            return None
        return data if _checksum(key, data) == checksum else None

    def put(self, results: list[tuple[bytes, bytes]]) -> None:
        """A disk that fails costs the next run its results, but not this one."""
        if self._has_failed or not results:
            return
        pieces = [] if self._file else [_MAGIC]
        for key, data in results:
            pieces += _HEADER.pack(key, len(data), _checksum(key, data)), data
        try:
            self._file = self._file or FileIO(self._path, "x")
            unwritten = memoryview(b"".join(pieces))
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._is_synced = False
        except OSError as error:
            self._give_up(error)

    def _keep_syncing(self) -> None:
        while not self._closing.wait(_SYNC_SECONDS):
            self._sync()
        self._sync()

    def _sync(self) -> None:
        if self._file and not self._is_synced:
            self._is_synced = True
            try:
                os.fsync(self._file.fileno())
                sync_path(self._path.parent)
            except OSError as error:
                self._give_up(error)

    def close(self) -> None:
        self._closing.set()
        self._syncer.join()
        if self._file:
            self._file.close()

    def _give_up(self, error: OSError) -> None:
        self._has_failed = True
        cause = f"cannot write to {self._path.parent} ({error.strerror})"
        warnings.warn(f"{cause}; further results are not cached", stacklevel=1)


def _checksum(key: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key))
