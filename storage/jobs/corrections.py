"""An array that COMMAND submits again with other rows, and the jobs that used its results.

The array keeps its id and takes the new rows, so that waiting for it, depending on it and reading
its results all mean the file as it is now. Rows that are still there keep their results. The
records of the others move to a job of their own, which is neither listed nor counted.

A job that depends on a corrected one runs again when COMMAND next submits it, and is then a
corrected job itself.
"""

import sqlite3
from collections.abc import Container, Mapping
from typing import NamedTuple

from nestor.protocol.arrays import Indexes, Items, Ranges, as_ranges, pack_items
from nestor.protocol.errors import NestorError
from nestor.protocol.idset import IdSet
from nestor.protocol.spec import AMENDABLE, JobSpec, digest, identity, pack_spec
from nestor.protocol.states import CANCELLED, FAILED, TIMEOUT, WORST_FIRST
from nestor.protocol.text import counted
from nestor.protocol.wire import pack, unpack
from nestor.storage.database import get_blob, get_fact, set_fact
from nestor.storage.jobs.loading import StoredJob, ended_elements, load_progress, spec_of
from nestor.storage.jobs.renumbering import Place, move_elements, move_events
from nestor.storage.jobs.retry import reopen
from nestor.storage.jobs.row_matching import Matching, Table, match_rows
from nestor.storage.jobs.rows import SpanRow, add_events
from nestor.storage.statements import insert


class StillActiveError(NestorError):
    """For the leader: stop these elements of the job, and then ask again."""

    def __init__(self, job: int, positions: IdSet) -> None:
        super().__init__(f"job {job} is still active; submit it again")
        self.job = job
        self.positions = positions


class Corrected(NamedTuple):
    stored: StoredJob
    affected: IdSet  # the positions whose records have changed
    count_changes: dict[str, int]  # of ended elements, by state
    notice: str


def family(spec: JobSpec, packed_argv: bytes, name: str | None) -> bytes:
    """What two requests have in common if they differ only in their rows."""
    rest = spec._replace(indexes=(), items=None, columns=(), variants=(), variant_numbers=b"")
    return digest(pack((identity(rest), spec.source, packed_argv, name)))


def find_earlier(database: sqlite3.Connection, family: bytes, run: int) -> tuple[int, int] | None:
    """The first array of that family which this run has not matched, and the last run that did."""
    found: tuple[int, int] | None = database.execute(
        "SELECT id, command_run FROM sweeps JOIN jobs ON id = job"
        " WHERE family = ? AND command_run < ? ORDER BY command_run DESC, id LIMIT 1",
        (family, run),
    ).fetchone()
    return found


def outdated_positions(database: sqlite3.Connection, spec: JobSpec, since_run: int) -> IdSet | None:
    """The elements whose prerequisites were corrected after that run; None if no job was."""
    indexes, outdated = Indexes(spec.indexes), None
    query = "SELECT indexes FROM corrections WHERE job = ? AND command_run > ?"
    for kind, job, element in spec.dependencies:
        for (packed,) in database.execute(query, (job, since_run)):
            changed: Ranges = unpack(packed)
            outdated = outdated or IdSet()
            if kind == "aftercorr":
                outdated.update(indexes.positions(changed))
            elif element is None or Indexes(changed).position(element) is not None:
                return IdSet.below(indexes.size or 1)
    return outdated


def awaited_correction(database: sqlite3.Connection, job: int, since_run: int) -> int | None:
    """A job corrected after that run, which had ended when this one was first submitted."""
    row = database.execute(
        "SELECT corrections.job FROM corrections, jobs WHERE id = ?1 AND corrections.job < ?1"
        " AND corrections.command_run > ?2 AND had_ended_at <= submitted_at LIMIT 1",
        (job, since_run),
    ).fetchone()
    return int(row[0]) if row else None


class Correction:
    """Of one job, within the transaction of a submit."""

    def __init__(
        self, database: sqlite3.Connection, now: float, job: int, run: int, paused: Container[int]
    ) -> None:
        """The leader has `paused` some jobs for this. No other that is active may change."""
        self._database = database
        self._now = now
        self._job = job
        self._run = run
        self._old = spec_of(database, job)
        query = "SELECT ended_at FROM jobs WHERE id = ?"
        (self._ended_at,) = database.execute(query, (job,)).fetchone()
        self._may_change = self._ended_at is not None or job in paused

    def repeat(self, outdated: IdSet) -> Corrected:
        """Run elements again because their prerequisites were corrected."""
        before = self._begin(outdated)
        self._reopen(outdated)
        what = f"job {self._job}"
        if self._old.indexes:
            what = f"{counted(len(outdated), 'element')} of {what}"
        notice = f"running {what} again, as a job that it depends on was corrected"
        return self._finish(self._old, outdated, outdated, before, notice)

    def replace_rows(
        self, spec: JobSpec, blobs: Mapping[bytes, bytes], outdated: IdSet
    ) -> Corrected | None:
        """None if the rows come from no file and none is known, as then it is another array."""
        assert self._old.items and spec.items
        old_items = Items(get_blob(self._database, self._old.items), self._old.columns)
        old, new = (
            _table(self._old, old_items),
            _table(spec, Items(blobs[spec.items], spec.columns)),
        )
        # The workers of a fan-out know an element by its index.
        matching = match_rows(old, new, by_index=spec.reads_index or bool(spec.fan_out))
        if spec.source is None and len(matching.fresh) == len(new.rows):
            return None
        again = outdated.copy()
        again.update(self._given_up() - matching.affected)
        affected = matching.affected
        affected.update(again)
        before = self._begin(affected)
        archive = self._move_records(matching, old, new, old_items)
        self._reopen(again)
        if not spec.row_options:  # what `update` or `retry` has changed still holds
            spec = spec._replace(**{name: getattr(self._old, name) for name in AMENDABLE})
        renumbered = IdSet.of(
            position
            for position, (was, now) in enumerate(zip(old.indexes, new.indexes, strict=False))
            if was != now
        )
        changed = affected & IdSet.below(len(new.rows))
        changed.update(renumbered)
        notice = self._describe(matching, len(new.rows), len(again - matching.fresh), archive)
        return self._finish(spec, affected, changed, before, notice)

    def _begin(self, affected: IdSet) -> dict[str, int]:
        if not self._may_change:
            raise StillActiveError(self._job, affected)
        return self._count_ended(affected)

    def _count_ended(self, positions: IdSet) -> dict[str, int]:
        ended = ended_elements(self._database, self._job)
        return {state: len(ended.get(state, IdSet()) & positions) for state in WORST_FIRST}

    def _given_up(self) -> IdSet:
        """The elements that `--max-failures` cancelled."""
        query = "SELECT start, stop FROM spans WHERE job = ?1 AND cause = ?1"
        return IdSet(self._database.execute(query, (self._job,)))

    def _reopen(self, positions: IdSet) -> None:
        """What a user has cancelled stays so."""
        query = "SELECT start, stop FROM spans WHERE job = ? AND state = ? AND cause IS NULL"
        positions = positions - IdSet(self._database.execute(query, (self._job, CANCELLED)))
        ended = ended_elements(self._database, self._job)
        chosen = {state: some & positions for state, some in ended.items()}
        reopen(self._database, self._job, chosen, {})

    def _move_records(
        self, matching: Matching, old: Table, new: Table, old_items: Items
    ) -> int | None:
        """Returns the job that has taken the records of the replaced rows, if any had run."""
        database, job = self._database, self._job
        archive = get_fact(database, "next_job")
        begun = list(matching.replaced & self._begun())
        places = {was: Place(job, now) for was, now in matching.moved.items()}
        places |= {was: Place(archive, position) for position, was in enumerate(begun)}
        move_elements(database, job, places, matching.affected)
        indexes = {old.indexes[was]: Place(archive, old.indexes[was]) for was in matching.replaced}
        for was, index in enumerate(old.indexes):
            position = matching.moved.get(was, was)
            if was not in matching.replaced and new.indexes[position] != index:
                indexes[index] = Place(job, new.indexes[position])
        if begun:
            self._add_archive(archive, begun, old, old_items)
            set_fact(database, "next_job", archive + 1)
        move_events(database, job, {i: p for i, p in indexes.items() if begun or p.job == job})
        return archive if begun else None

    def _begun(self) -> IdSet:
        tried = self._database.execute("SELECT position FROM attempts WHERE job = ?", (self._job,))
        begun = IdSet.of(position for (position,) in tried)
        in_children = "SELECT start, stop FROM spans WHERE job = ? AND child IS NOT NULL"
        begun.update(IdSet(self._database.execute(in_children, (self._job,))))
        return begun

    def _add_archive(self, archive: int, positions: list[int], old: Table, items: Items) -> None:
        database, was = self._database, self._old
        rows = pack_items([items.row(position) for position in positions])
        spec = was._replace(
            indexes=as_ranges(old.indexes[position] for position in positions),
            items=digest(rows),
            variant_numbers=b"".join(was.variant_numbers[4 * p : 4 * p + 4] for p in positions),
            origin=self._job,
        )
        packed = pack_spec(spec)
        insert(database, "INSERT OR IGNORE INTO blobs", [(digest(b), b) for b in (rows, packed)])
        reason, unfinished = f"replaced in job {self._job}", IdSet.below(len(positions))
        for some in ended_elements(database, archive).values():
            unfinished.subtract(some)
        spans = [
            SpanRow(archive, *each, CANCELLED, reason, self._now) for each in unfinished.ranges()
        ]
        insert(database, "INSERT INTO spans", spans)
        ended = ended_elements(database, archive)
        counts = [len(ended.get(state, ())) for state in WORST_FIRST]
        state = next(state for state in WORST_FIRST if ended.get(state))
        database.execute(
            "INSERT INTO jobs (id, spec, size, frontier, state, reason, ended_at, is_worker,"
            f" {', '.join(WORST_FIRST)}, name, submitted_at, started_at, argv)"
            " SELECT ?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?, name, submitted_at, started_at, argv"
            " FROM jobs WHERE id = ?",
            (
                *(archive, digest(packed), len(positions), len(positions), state, reason),
                *(self._now, *counts, self._job),
            ),
        )

    def _describe(self, matching: Matching, size: int, again: int, archive: int | None) -> str:
        fresh, ended = len(matching.fresh), ended_elements(self._database, self._job)
        parts = [
            f"job {self._job} was submitted before with other rows: {fresh:,} changed or new "
            f"to run, {size - fresh - again:,} kept as they are"
        ]
        if failed := len(ended.get(FAILED, ())) + len(ended.get(TIMEOUT, ())):
            parts.append(f"{failed:,} of those had failed, for `nestor retry {self._job}`")
        if again:
            parts.append(f"{again:,} unchanged to run again")
        if matching.replaced:
            where = f" (see `nestor logs {archive}`)" if archive else ""
            parts.append(f"{len(matching.replaced):,} replaced or removed, and not counted{where}")
        return "; ".join(parts)

    def _finish(
        self, spec: JobSpec, affected: IdSet, changed: IdSet, before: dict[str, int], notice: str
    ) -> Corrected:
        """`changed` has the positions at whose index a dependent would now find something else."""
        database, job, packed = self._database, self._job, pack_spec(spec)
        indexes = Indexes(spec.indexes)
        insert(database, "INSERT OR IGNORE INTO blobs", [(digest(packed), packed)])
        ended = ended_elements(database, job)
        database.execute(
            "UPDATE jobs SET spec = ?, size = ?, command_run = ?,"
            f" {', '.join(f'{state} = ?' for state in WORST_FIRST)}, frontier = 0,"
            " state = CASE WHEN running THEN state ELSE 'pending' END,"
            " reason = NULL, ended_at = NULL WHERE id = ?",
            (
                *(digest(packed), indexes.size or 1, self._run),
                *(len(ended.get(state, ())) for state in WORST_FIRST),
                job,
            ),
        )
        if affected or changed:
            ranges = pack(indexes.ranges(changed) if spec.indexes else ())
            insert(database, "REPLACE INTO corrections", [(job, self._run, self._ended_at, ranges)])
        add_events(database, [(self._now, job, None, "corrected", notice)])
        argv, submitted_at, held = database.execute(
            "SELECT argv, submitted_at, held FROM jobs WHERE id = ?", (job,)
        ).fetchone()
        progress = load_progress(database, job, {})
        stored = StoredJob(job, digest(packed), argv, submitted_at, bool(held), progress)
        changes = {
            state: len(ended.get(state, IdSet()) & affected) - count
            for state, count in before.items()
        }
        return Corrected(stored, affected, changes, notice)


def _table(spec: JobSpec, items: Items) -> Table:
    rows = [(spec.columns, *items.row(position)) for position in range(len(items))]
    return Table(rows, list(Indexes(spec.indexes)))
