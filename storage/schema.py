"""The tables of `state.db`. A released format never changes: the next one upgrades it."""

from nestor.storage import totals_schema as totals

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"NSTR")

FORMAT_1 = """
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
_ADDED_IN_2 = f"""
{totals.SCHEMA}
CREATE TABLE {_TOMBSTONES};
CREATE UNIQUE INDEX tombstones_by_key ON tombstones (key) WHERE key IS NOT NULL;
CREATE INDEX tombstones_by_request ON tombstones (fingerprint, command_run)
    WHERE command_run IS NOT NULL;

-- Purged jobs whose attempts, events and output are still to be removed.
CREATE TABLE remains (job INTEGER PRIMARY KEY);
"""

# Format 3 also has specs and chunks of output that an older Nestor cannot read. A job that holds
# the replaced rows of a corrected array is left out of listings as a worker is.
_ADDED_IN_3 = """
-- The arrays of lines or rows that COMMAND submitted, by all of the request but those.
CREATE TABLE sweeps (
    family BLOB NOT NULL,
    job INTEGER NOT NULL,
    PRIMARY KEY (family, job)
) WITHOUT ROWID;

CREATE TABLE corrections (
    job INTEGER NOT NULL,
    command_run INTEGER NOT NULL,
    had_ended_at REAL,      -- NULL if it was still active
    indexes BLOB NOT NULL,  -- of the elements that changed
    PRIMARY KEY (job, command_run)
) WITHOUT ROWID;
"""

SCHEMA = FORMAT_1 + _ADDED_IN_2 + _ADDED_IN_3
# What a database of each older version lacks.
UPGRADES = {0: SCHEMA, 1: _ADDED_IN_2 + _ADDED_IN_3, 2: _ADDED_IN_3}
# Lets a reader take format 1 for a later one, and leave it as it is.
STAND_INS = f"CREATE TEMP TABLE {_TOMBSTONES}; CREATE TEMP VIEW totals AS {totals.FROM_SCRATCH};"
