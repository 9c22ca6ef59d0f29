"""An instance's own history: each element that ran, with the run time of its last attempt."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import cache

from nestor.kvs.database import get_blob, get_fact, is_blank, open_for_reading
from nestor.protocol.arrays import Indexes
from nestor.protocol.errors import RefusedError, StorageError
from nestor.protocol.spec import JobSpec, unpack_spec
from nestor.protocol.state_dir import StateDir
from nestor.protocol.wire import unpack
from nestor.resources.graph import ResourceGraph
from nestor.scheduler_plugins import Demand
from nestor.simulator.machines import MachineChoice
from nestor.simulator.readers.builder import TraceBuilder
from nestor.simulator.trace import After, Trace, TraceJob

_JOBS = """
SELECT id, spec, size, name, argv, submitted_at, completed + failed + timeout + cancelled,
       (SELECT max(at) FROM events WHERE job = jobs.id AND kind = 'released')
FROM jobs ORDER BY id
"""
_RUNS = """
SELECT position, number, started_at, ended_at FROM attempts
WHERE job = ? AND final AND started_at IS NOT NULL AND ended_at IS NOT NULL ORDER BY position
"""
_IN_CHILDREN = "SELECT total(stop - start) FROM spans WHERE job = ? AND child IS NOT NULL"


def read_instance(state_dir: StateDir, choice: MachineChoice) -> Trace:
    if not state_dir.database.exists():
        raise RefusedError("is no state directory; name one under .nestor/, or a trace file")
    try:
        with closing(open_for_reading(state_dir.database)) as database:
            graph = None if is_blank(database) else get_fact(database, "graph")
            if graph is None:
                raise RefusedError("has recorded no resources yet; run some jobs in it first")
            machine = choice.for_recorded(ResourceGraph.unpack(graph))
            return _read_jobs(database, TraceBuilder(state_dir.path.name, machine))
    except sqlite3.Error as error:
        raise StorageError(
            f"cannot read {state_dir.database} ({error}); if the instance is live, stop it first"
        ) from error


def _read_jobs(database: sqlite3.Connection, builder: TraceBuilder) -> Trace:
    @cache
    def spec_of(digest: bytes) -> JobSpec:
        return unpack_spec(get_blob(database, digest))

    max_running = {}
    for job, digest, size, name, argv, submitted, ended, released in database.execute(_JOBS):
        spec, place = spec_of(digest), f"job {job}"
        demand, runs = _demand(spec, argv), database.execute(_RUNS, (job,)).fetchall()
        indexes = Indexes(spec.indexes) if spec.indexes else None
        if spec.max_running is not None:
            max_running[str(job)] = spec.max_running
        for position, number, started_at, ended_at in runs:
            index = indexes.index(position) if indexes else None
            element = str(job) if index is None else f"{job}_{index}"
            holds = (time for time in (spec.begin, released) if time and time <= started_at)
            if number > 1:
                builder.note("only the last attempt is replayed", f"job {element}")
            entry = TraceJob(
                element,
                submitted,
                max(ended_at - started_at, 0.0),
                demand,
                name,
                array=str(job) if indexes else "",
                after=tuple(_prerequisites(spec, index)),
                begin=max(holds, default=None),
            )
            builder.add(entry, f"job {element}")
        if len(runs) < size:
            in_children = int(database.execute(_IN_CHILDREN, (job,)).fetchone()[0])
            left_out = {
                "not ended": size - ended,
                "run by a child; simulate its directory": in_children,
                "ended without running": ended - in_children - len(runs),
            }
            for cause, count in left_out.items():
                if count > 0:
                    builder.skip(cause, place, count)
    return builder.finish(max_running)


def _demand(spec: JobSpec, packed_argv: bytes) -> Demand:
    """What the scheduler of the instance was told."""
    argv = unpack(packed_argv)
    return Demand(
        spec.shape,
        spec.time_limit,
        spec.priority,
        spec.deadline,
        program=os.fsdecode(argv[0].rpartition(b"/")[2]) if argv else "",
        preemptible=spec.preemptible,
    )


def _prerequisites(spec: JobSpec, index: int | None) -> Iterator[After]:
    """The job did run, so each condition on an outcome was met, and only the order is left."""
    for kind, job, element in spec.dependencies:
        element = index if kind == "aftercorr" else element
        yield After(str(job) if element is None else f"{job}_{element}", kind == "afterstart")
