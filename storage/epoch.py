"""The first transaction of a leader: a new epoch, and what the last leader left behind."""

import sqlite3
from typing import NamedTuple

from nestor.protocol.settings import Settings
from nestor.protocol.states import FAILED, TIMEOUT
from nestor.storage import receipts
from nestor.storage.database import get_fact, set_fact
from nestor.storage.jobs import bindings
from nestor.storage.jobs.loading import Intake, cut_off_running, load_active
from nestor.storage.jobs.retry import retry
from nestor.storage.jobs.rows import add_events

PLUGIN_KINDS = ("scheduler", "placement", "predictor")


class CommandRecord(NamedTuple):
    """Stored by position as the fact "command"."""

    argv: tuple[bytes, ...] = ()
    cwd: bytes = b"/"
    run: int = 0  # how often a COMMAND has been started in this instance
    status: int | None = 0  # None while it runs, and if it was cut off


Appended = tuple[int, str, int, int]  # attempt, node, offset of the last chunk copied, bytes so far


class Epoch(NamedTuple):
    """One life of a leader, and what the last one has left to it."""

    number: int
    started_at: float  # of this supervisor's first leader
    command: CommandRecord
    plugins: dict[str, str]
    drained: dict[str, str]
    brokers: tuple[str, ...]
    grants: dict[int, bytes]
    clients: dict[int, bytes]  # of the bound jobs, if those may still be there
    appended: tuple[Appended, ...]
    intake: Intake


def begin_epoch(
    database: sqlite3.Connection,
    settings: Settings,
    now: float,
    chosen: dict[str, str],
    results: int,
) -> Epoch:
    """The caller commits, once it knows that the plugins load.

    `chosen` has the plugins that the settings name. `results` is how often a child's parent has
    recorded its end.
    """
    epoch = get_fact(database, "epoch", 0) + 1
    generation, started_at = get_fact(database, "generation", (None, now))
    command = CommandRecord._make(get_fact(database, "command", CommandRecord()))
    plugins = get_fact(database, "plugins", {})
    if is_new := generation != settings.generation:
        started_at = now
        bindings.forget_all(database)
        if settings.parent_job is None or epoch == 1:
            plugins |= chosen
        # A child that has run to its end is being retried, unless its parent never heard of that.
        has_finished = settings.parent_job is not None and get_fact(database, "finished", False)
        is_retried = has_finished and results != get_fact(database, "results")
        set_fact(database, "results", results)
        if is_retried:
            retry(database, now, None, (FAILED, TIMEOUT), None, {})
        command = _next_command(command, settings, is_retried)
    for name, value in {
        "epoch": epoch,
        "generation": (settings.generation, started_at),
        "command": command,
        "plugins": plugins,
        "finished": False,
    }.items():
        set_fact(database, name, value)
    kind = "instance-started" if is_new else "leader-restarted"
    add_events(database, [(now, None, None, kind, f"epoch {epoch}")])
    cut_off_running(database, now)
    receipts.expire(database, now)
    return Epoch(
        epoch,
        started_at,
        command,
        plugins,
        get_fact(database, "drained", {}),
        get_fact(database, "brokers", ()),
        dict(database.execute("SELECT job, data FROM grants")),
        bindings.load(database),
        get_fact(database, "appended", ()),
        load_active(database),
    )


def _next_command(last: CommandRecord, settings: Settings, is_retried: bool) -> CommandRecord:
    resumes = settings.resume or (settings.parent_job is not None and last.run and not is_retried)
    if resumes:
        if last.status is not None:
            return last
        # A client that stood in for COMMAND cannot be run again.
        return last._replace(run=last.run + 1) if last.argv else last._replace(status=0)
    if settings.command or settings.remote_command:
        argv = () if settings.remote_command else settings.command
        return CommandRecord(argv, settings.cwd, last.run + 1, None)
    return last._replace(argv=(), status=0)
