"""The one SQLite database of an instance: its format, and how it is opened."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from nestor.kvs import totals
from nestor.protocol import spec
from nestor.protocol.errors import StorageError
from nestor.protocol.wire import pack, unpack

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"NSTR")
_ROWS_A_STATEMENT = 32
_LOG_BYTES = 8 * 2**20  # a log that one large transaction has grown is cut back to this

_FORMAT_1 = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;

-- Specs, environments and items, each stored once.
CREATE TABLE blobs (digest BLOB PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    spec BLOB NOT NULL,
    size INTEGER NOT NULL,
    name TEXT NOT NULL,
    key TEXT,
    fingerprint BLOB,       -- of the request, if it has a key or came from COMMAND
    command_run INTEGER,    -- the last run of COMMAND that submitted it
    place REAL,             -- in the queue, if not by its id
    submitted_at REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending',
    reason TEXT,
    held INTEGER NOT NULL DEFAULT 0,
    is_worker INTEGER NOT NULL DEFAULT 0,  -- of a fan-out, and so left out of listings
    started_at REAL,
    ended_at REAL,
    frontier INTEGER NOT NULL DEFAULT 0,  -- every element before this position has ended
    running INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    failed INTEGER NOT NULL DEFAULT 0,
    timeout INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    cpu_seconds REAL NOT NULL DEFAULT 0,
    max_rss_bytes INTEGER,
    argv BLOB NOT NULL
);
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE INDEX running_jobs ON jobs (id) WHERE state = 'running';
CREATE UNIQUE INDEX jobs_by_key ON jobs (key) WHERE key IS NOT NULL;
CREATE INDEX jobs_by_request ON jobs (fingerprint, command_run) WHERE command_run IS NOT NULL;

CREATE TABLE attempts (
    job INTEGER NOT NULL,
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,
    final INTEGER NOT NULL,     -- it gave its element the result
    failures INTEGER NOT NULL,  -- retries used up, this attempt included
    losses INTEGER NOT NULL,    -- and nodes lost under the element
    state TEXT NOT NULL,
    reason TEXT,
    exit_code INTEGER,
    signal INTEGER,
    nodes TEXT NOT NULL,        -- a hostlist
    started_at REAL,
    ended_at REAL,
    cpu_seconds REAL,
    max_rss_bytes INTEGER,
    output BLOB,                -- for each node: its name, segment, offset and size
    PRIMARY KEY (job, position, number)
) WITHOUT ROWID;
CREATE INDEX open_attempts ON attempts (job) WHERE NOT final;

-- Elements that ended together with no attempt here: cancelled, or run by a child.
CREATE TABLE spans (
    job INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    at REAL NOT NULL,
    cause INTEGER,  -- the job whose outcome cancelled them
    child INTEGER,  -- the child that ran them,
    chunk INTEGER,  -- and its array that holds their details
    PRIMARY KEY (job, start)
) WITHOUT ROWID;
CREATE INDEX spans_by_cause ON spans (cause) WHERE cause IS NOT NULL;

CREATE TABLE events (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    job INTEGER,
    element INTEGER,
    kind TEXT NOT NULL,
    detail TEXT
);
CREATE INDEX events_by_job ON events (job);

-- The resources of running jobs that have changed since their start, and of every child.
CREATE TABLE grants (job INTEGER PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE receipts (
    client BLOB NOT NULL,
    request INTEGER NOT NULL,
    at REAL NOT NULL,
    reply BLOB NOT NULL,
    PRIMARY KEY (client, request)
) WITHOUT ROWID;

-- The key-value store. Values are packed.
CREATE TABLE entries (key TEXT PRIMARY KEY, version INTEGER NOT NULL, value BLOB NOT NULL);

CREATE TABLE changes (
    position INTEGER PRIMARY KEY,  -- the commit's version, and below it the change's place there
    total_bytes INTEGER NOT NULL,  -- of every change so far
    key TEXT NOT NULL,
    value BLOB                     -- NULL: deleted
);

CREATE TABLE rounds (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    fence TEXT NOT NULL,
    count INTEGER NOT NULL,
    arrived INTEGER NOT NULL DEFAULT 0,
    size_bytes INTEGER NOT NULL DEFAULT 0,  -- of the writes that wait for it
    version INTEGER  -- at which it passed
);
CREATE UNIQUE INDEX open_rounds ON rounds (fence) WHERE version IS NULL;

CREATE TABLE arrivals (
    id INTEGER PRIMARY KEY,
    ticket BLOB NOT NULL UNIQUE,
    round INTEGER NOT NULL,
    fence TEXT NOT NULL,
    party TEXT,
    task TEXT NOT NULL,
    attempt TEXT NOT NULL,
    gave_up INTEGER NOT NULL DEFAULT 0,
    writes BLOB  -- until the round passes
);
CREATE INDEX arrivals_by_round ON arrivals (round);
CREATE INDEX arrivals_by_party ON arrivals (fence, party, round) WHERE party IS NOT NULL;
"""

_TOMBSTONES = """tombstones (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    key TEXT,
    fingerprint BLOB,
    command_run INTEGER,
    state TEXT NOT NULL,
    started INTEGER NOT NULL,
    exit_code INTEGER,
    signal INTEGER,
    submitted_at REAL NOT NULL,
    ended_at REAL NOT NULL,
    outcomes BLOB  -- of an array's elements
)"""

# Format 2 only adds to format 1. An older Nestor must not open it: it would run purged jobs again.
_FORMAT_2 = f"""
{totals.SCHEMA}
CREATE TABLE {_TOMBSTONES};
CREATE UNIQUE INDEX tombstones_by_key ON tombstones (key) WHERE key IS NOT NULL;
CREATE INDEX tombstones_by_request ON tombstones (fingerprint, command_run)
    WHERE command_run IS NOT NULL;

-- Purged jobs whose attempts, events and output are still to be removed.
CREATE TABLE remains (job INTEGER PRIMARY KEY);
"""
_SCHEMA = _FORMAT_1 + _FORMAT_2
# Lets a reader take format 1 for format 2, and leave it as it is.
_STAND_INS = f"CREATE TEMP TABLE {_TOMBSTONES}; CREATE TEMP VIEW totals AS {totals.FROM_SCRATCH};"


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
        if missing := {0: _SCHEMA, 1: _FORMAT_2}.get(_version(database)):
            database.executescript(
                f"BEGIN; {missing} PRAGMA application_id = {_APPLICATION_ID};"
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
        if not is_blank(database) and application != _APPLICATION_ID:
            raise StorageError(f"{path} is not Nestor's; name another state directory")
        if version == 1:
            database.executescript(_STAND_INS)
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


def insert_rows(database: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert or replace. Unlike `executemany`, it does not hand the GIL back for every row."""
    for start in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[start : start + _ROWS_A_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        database.execute(f"REPLACE INTO {table} VALUES {marks}", [*chain.from_iterable(some)])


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
