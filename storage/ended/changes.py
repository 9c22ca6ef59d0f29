"""Changing the jobs of an instance that has ended, as its next leader will find them."""

import os
import shutil
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from nestor.protocol import operations
from nestor.protocol.errors import RefusedError
from nestor.protocol.operations import Ids, SentJob
from nestor.protocol.requests import Servers, Submitted
from nestor.protocol.spec import Dependency, digest, unpack_spec
from nestor.protocol.spec_rules import check_spec
from nestor.protocol.states import FAILED, TIMEOUT
from nestor.storage import owner
from nestor.storage.database import open_for_writing
from nestor.storage.jobs import job_control
from nestor.storage.jobs.loading import cut_off_running
from nestor.storage.jobs.new_jobs import checked_spec, keep_scripts, read_jobs
from nestor.storage.jobs.retry import retry
from nestor.storage.jobs.submit import store
from nestor.storage.owner import read_owner
from nestor.storage.state_dir import StateDir, make_runtime_dir

_CLAIM_SECONDS = 60.0


class Vacant(NamedTuple):
    """The state directory of an instance that had no leader a moment ago."""

    state_dir: StateDir
    is_live: Callable[[StateDir], bool]  # only a client can tell, since it takes a connection


def _retry(
    vacant: Vacant,
    jobs: Ids,
    states: Sequence[str] = (FAILED, TIMEOUT),
    name: str | None = None,
    changes: dict[str, Any] | None = None,
) -> list[str]:
    with _transaction(vacant) as database:
        return list(retry(database, time.time(), jobs, states, name, changes or {}).ids)


def _control(
    action: Callable[[sqlite3.Connection, float, job_control.Selection], list[str]],
    vacant: Vacant,
    jobs: Ids,
    state: str | None = None,
    name: str | None = None,
) -> list[str]:
    with _transaction(vacant) as database:
        cut_off_running(database, now := time.time())
        return action(database, now, job_control.Selection(jobs, state, name))


def _update(
    vacant: Vacant,
    jobs: Ids,
    changes: dict[str, Any],
    state: str | None = None,
    name: str | None = None,
) -> list[str]:
    return _control(partial(job_control.update, changes=changes), vacant, jobs, state, name)


def _submit(
    vacant: Vacant,
    blobs: list[bytes],
    specs: list[bytes],
    jobs: list[SentJob],
    command: bool = False,
    after: list[tuple[Dependency, ...]] | None = None,
) -> list[Submitted]:
    """Whether the jobs fit is not checked, since the next allocation may be another size."""
    unpacked = list(map(unpack_spec, specs))
    for spec in unpacked:
        check_spec(spec)
    checked = list(map(checked_spec, unpacked))
    dependencies = [list(map(Dependency._make, each)) for each in after or ()]
    new_jobs = read_jobs(checked, jobs, dependencies)
    with _transaction(vacant) as database:
        rest = keep_scripts(
            vacant.state_dir.scripts, checked, {digest(blob): blob for blob in blobs}
        )
        return store(database, time.time(), new_jobs, rest, None).jobs


def _purge(
    vacant: Vacant, jobs: Ids, states: Sequence[str], name: str | None, older_than: float | None
) -> tuple[list[str], int]:
    from nestor.storage.purge.purging import DirectAccess, Purge

    state_dir, is_live = vacant
    with (
        _owning(vacant, keeps_age=True) as renew,
        closing(open_for_writing(state_dir.database)) as database,
    ):
        purge = Purge(state_dir, DirectAccess(database, renew), time.time(), is_live, live=False)
        try:
            purge.run(jobs, states, name, older_than).send(None)
        except StopIteration as stop:
            purged, freed_bytes = stop.value
            return purged, freed_bytes
    raise AssertionError("a purge with direct access to the database has nothing to wait for")


CHANGES: Servers[Vacant] = dict(
    [
        operations.submit.served_by(_submit),
        operations.cancel.served_by(partial(_control, job_control.cancel)),
        operations.hold.served_by(partial(_control, job_control.hold)),
        operations.release.served_by(partial(_control, job_control.release)),
        operations.update.served_by(_update),
        operations.retry.served_by(_retry),
        operations.purge.served_by(_purge),
    ]
)


@contextmanager
def _transaction(vacant: Vacant) -> Iterator[sqlite3.Connection]:
    with _owning(vacant), closing(open_for_writing(vacant.state_dir.database)) as database:
        database.execute("BEGIN")
        yield database
        database.execute("COMMIT")


@contextmanager
def _owning(vacant: Vacant, *, keeps_age: bool = False) -> Iterator[Callable[[], bool]]:
    """Keep leaders out, and give the means to renew that.

    An owner counts as alive only while its socket takes connections. Its record also says
    which instance is the newest, and so the one that a bare `nestor resume` means.
    """
    state_dir, runtime_dir = vacant.state_dir, make_runtime_dir()
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := str(runtime_dir / "socket"))
            listener.listen()
            previous = read_owner(state_dir)
            claim = owner.Owner(socket.gethostname(), os.getpid(), path, _CLAIM_SECONDS)
            if not (_is_vacant(vacant, previous) and owner.succeed(state_dir, previous, claim)):
                raise RefusedError("the instance has a leader after all; try again where it runs")
            try:
                yield partial(owner.renew, state_dir, previous.number + 1)
            finally:
                owner.give_up(state_dir, previous.number + 1)
                if keeps_age:
                    with suppress(FileNotFoundError):  # a leader has taken over
                        record = owner.record_path(state_dir, previous.number + 1)
                        os.utime(record, ns=(previous.renewed_ns, previous.renewed_ns))
    finally:
        shutil.rmtree(runtime_dir)


def _is_vacant(vacant: Vacant, record: owner.Record) -> bool:
    state_dir, holder = vacant.state_dir, record.owner
    if holder and owner.is_local(holder) and not os.path.exists(holder.socket_path):
        time.sleep(holder.expiry_seconds)  # it may be alive in a container with its own /tmp
    return not vacant.is_live(state_dir) and read_owner(state_dir) == record
