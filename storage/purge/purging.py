"""A purge from start to end. A live leader runs it, or else the client that asked for it.

steps.py has the steps in the database, and says why a crash between any two is harmless.
"""

import os
import re
import shutil
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from nestor.protocol.errors import RefusedError, StorageError
from nestor.protocol.ids import parse_id
from nestor.protocol.states import ACTIVE
from nestor.storage.database import get_fact
from nestor.storage.output.holes import erase_chains
from nestor.storage.owner import read_owner
from nestor.storage.purge import steps
from nestor.storage.purge.steps import AttemptKey, Criteria, Part
from nestor.storage.state_dir import StateDir

T = TypeVar("T")

_SEGMENT = re.compile(r"([0-9a-f-]+-[0-9]+)-([0-9]+)")  # its writer, and its number there
_SCRIPT = re.compile(r"[0-9a-f]{24}")
_REMOVING = "purged-"  # before the name of a child's directory that is being removed
_WORKERS_SECONDS, _POLL_SECONDS = 10.0, 0.1  # a fan-out's workers end just after its array


class Access(Protocol):
    """To the state directory, for the one who owns it."""

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Between two transactions."""

    async def write(self, action: Callable[[sqlite3.Connection], T]) -> T:
        """In a transaction, which is synced when this returns."""

    async def offload(self, work: Callable[[], T]) -> T: ...


class DirectAccess(NamedTuple):
    """With no leader. None of its methods suspends."""

    database: sqlite3.Connection
    renew: Callable[[], bool]

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        return await self.offload(partial(query, self.database))

    async def write(self, action: Callable[[sqlite3.Connection], T]) -> T:
        with self.database:  # commits, or rolls back
            self.database.execute("BEGIN")
            return await self.read(action)

    async def offload(self, work: Callable[[], T]) -> T:
        if not self.renew():
            raise RefusedError("the instance was resumed meanwhile; purge again")
        return work()


class Purge:
    def __init__(
        self,
        state_dir: StateDir,
        access: Access,
        now: float,
        is_live: Callable[[StateDir], bool],
        *,
        live: bool,
    ) -> None:
        self._is_live = is_live
        self._state_dir = state_dir
        self._access = access
        self._now = now
        self._live = live
        self._freed_bytes = 0

    async def run(
        self,
        jobs: Sequence[str] | None,
        states: Sequence[str],
        name: str | None,
        older_than: float | None,
    ) -> tuple[list[str], int]:
        """The jobs that were purged, and the bytes that came back."""
        if active := set(states) & set(ACTIVE):
            raise RefusedError(f"{min(active)} jobs cannot be purged; cancel them, or wait")
        ended_before = self._now - older_than if older_than else float("inf")
        criteria = Criteria(states, name, ended_before, by_id=jobs is not None)
        try:
            purged = await self._purge(await self._read_ids(jobs), criteria)
        except OSError as error:
            raise StorageError(
                f"cannot remove {error.filename} ({error.strerror}); see to that, and purge again"
            ) from error
        return [str(job) for job in purged], self._freed_bytes

    async def _purge(self, among: Sequence[int], criteria: Criteria) -> list[int]:
        access = self._access
        sealed = await access.offload(self._sealed_segments)  # before our holes touch them
        size_before = await access.offload(self._database_bytes)
        purged = []
        while among:
            step = partial(steps.choose, among=among, criteria=criteria)
            chosen, among = await access.read(step)
            if chosen:
                purged += await self._mark(chosen)
        await self._mark_workers()
        await self._sweep()
        await self._remove_children()
        await self._remove_segments(sealed)
        await self._remove_blobs()
        await self._shrink_database()
        self._freed_bytes += max(size_before - await access.offload(self._database_bytes), 0)
        return purged

    async def _read_ids(self, jobs: Sequence[str] | None) -> Sequence[int]:
        if jobs is None:
            return range(1, await self._access.read(lambda db: get_fact(db, "next_job", 1)))
        targets = dict(zip(map(parse_id, jobs), jobs, strict=True))
        for target, text in targets.items():
            if target.selection:
                raise RefusedError(f"this acts on whole jobs; name {target.job}, not {text}")
        ids = sorted(target.job for target in targets)
        for start in range(0, len(ids), steps.JOBS_A_STEP):
            some = ids[start : start + steps.JOBS_A_STEP]
            await self._access.read(partial(steps.check_known, jobs=some))
        return ids

    async def _mark(self, jobs: list[int]) -> list[int]:
        mark_purged = partial(steps.mark_purged, jobs=jobs, now=self._now)
        try:
            return await self._access.write(mark_purged)
        except StorageError:  # on a full disk, their output has to make room for their new rows
            async for _, parts in self._attempts(jobs):
                await self._access.offload(partial(self._erase, parts))
            return await self._access.write(mark_purged)

    async def _mark_workers(self) -> None:
        deadline = time.monotonic() + (_WORKERS_SECONDS if self._live else 0)
        while True:
            workers = await self._access.read(steps.orphaned_workers)
            if all(workers.values()) or time.monotonic() >= deadline:
                break
            await self._access.offload(partial(time.sleep, _POLL_SECONDS))
        if ended := [job for job, has_ended in workers.items() if has_ended]:
            await self._mark(ended)

    async def _attempts(
        self, jobs: Sequence[int] | None
    ) -> AsyncIterator[tuple[AttemptKey, list[Part]]]:
        last: AttemptKey | None = (0, 0, 0)
        while last:
            query = partial(steps.attempts_after, after=last, jobs=jobs)
            last, parts = await self._access.read(query)
            if last:
                yield last, parts

    async def _sweep(self) -> None:
        access = self._access
        while jobs := await access.read(steps.half_purged):
            async for last, parts in self._attempts(jobs):
                if parts:
                    await access.offload(partial(self._erase, parts))
                await access.write(partial(steps.delete_attempts, jobs=jobs, last=last))
            while await access.write(partial(steps.delete_events, jobs=jobs)):
                pass

    # Output

    def _erase(self, parts: list[Part]) -> None:
        by_segment = defaultdict(list)
        for segment, first in parts:
            by_segment[os.path.basename(segment)].append(first)
        for segment, firsts in by_segment.items():
            self._freed_bytes += erase_chains(self._state_dir.output / segment, firsts)

    def _sealed_segments(self) -> set[str]:
        """Those in which no chain will begin, and whose every chain the database knows of."""
        names = {n: m for n in _names_in(self._state_dir.output) if (m := _SEGMENT.fullmatch(n))}
        if not self._live:
            return set(names)
        # All three times are by the file server's clock. Each supervisor writes the settings.
        record = read_owner(self._state_dir)
        started_ns = self._state_dir.settings.stat().st_mtime_ns
        reported_ns = record.renewed_ns - 1e9 * (record.owner.expiry_seconds if record.owner else 0)
        return {
            name
            for name, match in names.items()
            if (self._state_dir.output / name).stat().st_mtime_ns
            < (reported_ns if f"{match[1]}-{int(match[2]) + 1}" in names else started_ns)
        }

    async def _remove_segments(self, unused: set[str]) -> None:
        if not unused:
            return
        async for _, parts in self._attempts(None):
            unused.difference_update(segment for segment, _ in parts)
            if not unused:
                return
        for name in unused:
            await self._access.offload(partial(self._remove, self._state_dir.output / name))

    # Children, blobs and pages

    async def _remove_children(self) -> None:
        access, folder = self._access, self._state_dir.children
        names = await access.offload(partial(_names_in, folder))
        children = [int(name) for name in names if name.isdecimal()]
        for name in names:
            if name.startswith(_REMOVING):
                await access.offload(partial(self._remove, folder / name))
        for job in await access.read(partial(steps.purged_among, jobs=children)):
            await access.offload(partial(self._remove_child, self._state_dir.child(job)))

    def _remove_child(self, child: StateDir) -> None:
        if not self._is_live(child):  # as it is if somebody has resumed it on its own
            self._remove(child.path.rename(child.path.with_name(_REMOVING + child.path.name)))

    async def _remove_blobs(self) -> None:
        needs = steps.Needs()
        while await self._access.read(needs.read_more):
            pass
        while await self._access.write(needs.delete_other_blobs):
            pass

        def remove_scripts(database: sqlite3.Connection) -> None:
            needs.catch_up(database)
            for name in filter(_SCRIPT.fullmatch, _names_in(self._state_dir.scripts)):
                if bytes.fromhex(name) not in needs.digests:
                    self._remove(self._state_dir.scripts / name)

        await self._access.read(remove_scripts)  # a submit saves its script on the same thread

    async def _shrink_database(self) -> None:
        access = self._access
        if not self._live and not await access.read(steps.can_shrink):
            await access.read(steps.rebuild)
        while await access.write(steps.shrink):
            pass
        await access.read(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    def _database_bytes(self) -> int:
        return sum(map(_disk_bytes, self._state_dir.path.glob(f"{self._state_dir.database.name}*")))

    def _remove(self, path: Path) -> None:
        self._freed_bytes += sum(map(_disk_bytes, (path, *path.rglob("*"))))
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []


def _disk_bytes(path: Path) -> int:
    with suppress(FileNotFoundError):
        return 512 * path.lstat().st_blocks
    return 0
