"""Changing the jobs of an instance that has ended, as its next leader will find them."""

import os
import shutil
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from nestor.api._transport.dialing import is_live
from nestor.api._transport.waiters import finish
from nestor.protocol.errors import RefusedError
from nestor.protocol.operations import SentJob
from nestor.protocol.requests import Submitted
from nestor.protocol.spec import Dependency, digest, unpack_spec
from nestor.protocol.spec_rules import check_spec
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


def _retry(
    state_dir: StateDir,
    jobs: Sequence[str] | None,
    states: Sequence[str],
    name: str | None,
    changes: dict[str, Any],
) -> list[str]:
    with _transaction(state_dir) as database:
        return list(retry(database, time.time(), jobs, states, name, changes).ids)


def _control(
    action: Callable[..., list[str]],
    state_dir: StateDir,
    jobs: Sequence[str] | None,
    name: str | None,
    state: str | None = None,
    **arguments: Any,
) -> list[str]:
    with _transaction(state_dir) as database:
        cut_off_running(database, now := time.time())
        return action(database, now, job_control.Selection(jobs, state, name), **arguments)


def _submit(
    state_dir: StateDir,
    blobs: list[bytes],
    specs: list[bytes],
    jobs: list[SentJob],
    command: bool = False,
    after: list[list[tuple[Any, ...]]] | None = None,
) -> list[Submitted]:
    """Whether the jobs fit is not checked, since the next allocation may be another size."""
    unpacked = list(map(unpack_spec, specs))
    for spec in unpacked:
        check_spec(spec)
    checked = list(map(checked_spec, unpacked))
    dependencies = [list(map(Dependency._make, each)) for each in after or ()]
    new_jobs = read_jobs(checked, jobs, dependencies)
    with _transaction(state_dir) as database:
        rest = keep_scripts(state_dir.scripts, checked, {digest(blob): blob for blob in blobs})
        return store(database, time.time(), new_jobs, rest, None).jobs


def _purge(state_dir: StateDir, **request: Any) -> tuple[list[str], int]:
    from nestor.storage.purge.purging import DirectAccess, Purge

    with (
        _owning(state_dir, keeps_age=True) as renew,
        closing(open_for_writing(state_dir.database)) as database,
    ):
        purge = Purge(state_dir, DirectAccess(database, renew), time.time(), is_live, live=False)
        return finish(purge.run(**request))


CHANGES: dict[str, Callable[..., Any]] = {
    "retry": _retry,
    "submit": _submit,
    "purge": _purge,
    **{name: partial(_control, action) for name, action in job_control.ACTIONS.items()},
}


@contextmanager
def _transaction(state_dir: StateDir) -> Iterator[sqlite3.Connection]:
    with _owning(state_dir), closing(open_for_writing(state_dir.database)) as database:
        database.execute("BEGIN")
        yield database
        database.execute("COMMIT")


@contextmanager
def _owning(state_dir: StateDir, *, keeps_age: bool = False) -> Iterator[Callable[[], bool]]:
    """Keep leaders out, and give the means to renew that.

    An owner counts as alive only while its socket takes connections. Its record also says
    which instance is the newest, and so the one that a bare `nestor resume` means.
    """
    runtime_dir = make_runtime_dir()
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := str(runtime_dir / "socket"))
            listener.listen()
            previous = read_owner(state_dir)
            claim = owner.Owner(socket.gethostname(), os.getpid(), path, _CLAIM_SECONDS)
            if not (_is_vacant(state_dir, previous) and owner.succeed(state_dir, previous, claim)):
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


def _is_vacant(state_dir: StateDir, record: owner.Record) -> bool:
    holder = record.owner
    if holder and owner.is_local(holder) and not os.path.exists(holder.socket_path):
        time.sleep(holder.expiry_seconds)  # it may be alive in a container with its own /tmp
    return not is_live(state_dir) and read_owner(state_dir) == record
