"""The jobs that `nestor top` shows. It asks every second, so each query here follows an index."""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from nestor.protocol.errors import RefusedError
from nestor.protocol.replies import GlancedJob, GlancedJobs, GlancedLoad, Load
from nestor.protocol.spec import JobSpec, unpack_spec
from nestor.protocol.states import PENDING, RUNNING, STATES
from nestor.resources.graph import NODE
from nestor.resources.requested import requested
from nestor.storage.database import get_blob
from nestor.storage.jobs import queries

_COUNTED = [state for state in STATES if state != PENDING]
_JOBS = f"""
SELECT id, spec, size, name, state, reason, submitted_at, started_at, ended_at,
       {", ".join(_COUNTED)} FROM jobs
"""
_RUNNING = "WHERE state = 'running' AND NOT is_worker ORDER BY id LIMIT ?"
_PENDING = (
    "INDEXED BY jobs_by_end"
    " WHERE ended_at IS NULL AND state = 'pending' AND NOT is_worker ORDER BY id LIMIT ?"
)
_ENDED = "WHERE ended_at IS NOT NULL AND NOT is_worker ORDER BY ended_at DESC LIMIT ?"
_LATEST_ATTEMPT = (
    "SELECT nodes, started_at, ended_at FROM attempts WHERE job = ? AND position = 0"
    " AND (final OR state = 'running') ORDER BY number DESC LIMIT 1"
)


def check_limit(limit: int) -> None:
    if not 1 <= limit <= queries.PAGE_ROWS:
        raise RefusedError(f"cannot list {limit} jobs; ask for 1 to {queries.PAGE_ROWS:,}")


def glance(database: sqlite3.Connection, limit: int, queue: Sequence[int] = ()) -> GlancedJobs:
    """The counts, and so many jobs that run, wait and have ended. `queue` names those due next."""
    check_limit(limit)

    @cache
    def spec_of(digest: bytes) -> JobSpec:
        return unpack_spec(get_blob(database, digest))

    def rows(clause: str, *values: int) -> list[Any]:
        return database.execute(f"{_JOBS} {clause}", values).fetchall()

    def records(found: Iterable[Sequence[Any]]) -> list[GlancedJob]:
        return [_record(database, spec_of(row[1]), row) for row in found]

    marks = ",".join("?" * len(queue))
    due = rows(f"WHERE id IN ({marks}) AND state = 'pending' AND NOT is_worker", *queue)
    due.sort(key=lambda row: queue.index(row[0]))
    counts = queries.counts(database)
    return {
        "jobs": counts["jobs"],
        "elements": counts["elements"],
        "running": records(rows(_RUNNING, limit)),
        "queue": records(list(dict.fromkeys(due + rows(_PENDING, limit)))[:limit]),
        "ended": records(rows(_ENDED, limit)),
    }


def _record(database: sqlite3.Connection, spec: JobSpec, row: Sequence[Any]) -> GlancedJob:
    job, _, size, name, state, reason, submitted_at, started_at, ended_at, *counted = row
    counts = {PENDING: size - sum(counted), **dict(zip(_COUNTED, counted, strict=True))}
    nodes, shape = None, spec.variant(0).shape
    if not spec.indexes:
        latest = state != PENDING and database.execute(_LATEST_ATTEMPT, (job,)).fetchone()
        nodes, started_at, ended_at = latest or (None, None, ended_at)
    each = {NODE: shape.nodes or 1} if shape.exclusive else requested(shape, shape.nodes or 1)
    return {
        "id": str(job),
        "name": name,
        "state": state,
        "reason": reason,
        "counts": counts if spec.indexes else None,
        "resources": {pool: (counts[RUNNING] or 1) * amount for pool, amount in each.items()},
        "nodes": nodes,
        "submitted_at": submitted_at,
        "started_at": started_at,
        "ended_at": ended_at,
        "expected_start": None,
        "time_limit": spec.time_limit,
        "is_child": spec.child is not None,
    }


def summarize_usage(usage: Load, limit: int) -> GlancedLoad:
    """Of the ledger's usage, the pools and so many of the fullest edges, in the graph's order."""
    edges = usage["edges"]
    shares = {
        at: edge["used"] / most for at, edge in enumerate(edges) if (most := edge["bandwidth"])
    }
    fullest = sorted(shares, key=lambda at: -shares[at])
    return {
        "total": usage["total"],
        "free": usage["free"],
        "edges": [edges[at] for at in sorted(fullest[:limit])],
        "edge_count": len(shares),
    }
