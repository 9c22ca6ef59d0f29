"""The one SQLite database of an instance: how it is opened, and its facts and blobs."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from nestor.protocol import spec
from nestor.protocol.errors import StorageError
from nestor.protocol.wire import pack, unpack
from nestor.storage.schema import APPLICATION_ID, FORMAT_VERSION, STAND_INS, UPGRADES

_LOG_BYTES = 8 * 2**20  # a log that one large transaction has grown is cut back to this


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Open the database as its only writer, creating or upgrading it if need be."""
    if path.exists():
        open_for_reading(path).close()  # a damaged one is reported before anything touches it
    try:
        if not path.exists():
            _create(path)
        database = _connect(path, "rw")
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        database.execute("PRAGMA secure_delete = OFF")  # some builds overwrite every freed page
        database.execute("PRAGMA synchronous = FULL")
        if missing := UPGRADES.get(_version(database)):
            database.executescript(
                f"BEGIN; {missing} PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
    except (sqlite3.Error, OSError) as error:
        raise storage_error(path, error) from error
    return database


def _create(path: Path) -> None:
    """Under another name first, so that an empty file can only be a damaged database."""
    draft = path.with_name(f".{path.name}")
    for stale in (*path.parent.glob(f"{draft.name}*"), _log_of(path)):
        stale.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(_connect(draft, "rw")) as database:
        database.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that `purge` can shrink it
        database.execute("PRAGMA journal_mode = WAL")
    draft.rename(path)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open the database and any log that a crash left, changing and locking nothing."""
    if path.exists() and not path.stat().st_size:
        raise StorageError(f"{path} is damaged (it is empty); restore a copy, or remove it")
    try:
        database = _connect(path, "ro" if _log_of(path).exists() else "ro&immutable=1")
        version = _version(database)
        (application,) = database.execute("PRAGMA application_id").fetchone()
        if not is_blank(database) and application != APPLICATION_ID:
            raise StorageError(f"{path} is not Nestor's; name another state directory")
        if version == 1:
            database.executescript(STAND_INS)
    except sqlite3.Error as error:
        raise storage_error(path, error) from error
    if version > FORMAT_VERSION:
        raise StorageError(f"{path} has state format {version}, from a newer Nestor; upgrade")
    return database


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    # The owner record does the locking. Exclusive mode keeps the log's index in our own memory.
    database = sqlite3.connect(
        f"{path.as_uri()}?vfs=unix-none&mode={mode}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    database.execute("PRAGMA temp_store = MEMORY")
    return database


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def is_blank(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchone() is None


def storage_error(path: Path, error: sqlite3.Error | OSError) -> StorageError:
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return StorageError(f"{path} is damaged ({error}); it was left as it is, restore a copy")
    return StorageError(f"cannot save to {path} ({error}); check the disk's space and quota")


def get_fact(database: sqlite3.Connection, name: str, default: Any = None) -> Any:
    row = database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return unpack(row[0]) if row else default


def set_fact(database: sqlite3.Connection, name: str, value: Any) -> None:
    database.execute("REPLACE INTO facts VALUES (?, ?)", (name, pack(value)))


def get_blob(database: sqlite3.Connection, digest: bytes) -> bytes:
    (data,) = database.execute("SELECT data FROM blobs WHERE digest = ?", (digest,)).fetchone()
    if spec.digest(data) != digest:
        raise StorageError("a job's record in state.db is damaged; restore a copy")
    return bytes(data)
