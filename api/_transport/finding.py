"""Which instance is meant, and where this process stands in the job tree."""

import os
from pathlib import Path

from nestor.api._transport.dialing import Dialer
from nestor.protocol.errors import NoInstanceError, RefusedError
from nestor.storage.owner import is_local, read_owner
from nestor.storage.state_dir import DEFAULT_PARENT, StateDir, parse_uri

Uri = str | os.PathLike[str]


def find_instance(uri: Uri | None = None) -> tuple[StateDir, str | None]:
    """The state directory of `uri`, else of NESTOR_URI, else under ./.nestor; and any socket."""
    text = os.fspath(uri or os.environ.get("NESTOR_URI", ""))
    if not text:
        return _find_nearby(), None
    state_dir, hint = parse_uri(text)
    if not read_owner(state_dir).number:
        cure = "name its state directory" if uri else "correct or unset NESTOR_URI"
        raise NoInstanceError(f"there is no instance in {str(state_dir.path)!r}; {cure}")
    return state_dir, hint


def _find_nearby() -> StateDir:
    paths = DEFAULT_PARENT.iterdir() if DEFAULT_PARENT.is_dir() else ()
    records = {state_dir: read_owner(state_dir) for state_dir in map(StateDir, paths)}
    known = [state_dir for state_dir, record in records.items() if record.number]
    if not known:
        raise NoInstanceError(
            "no instance is running here; name one with --uri, or start one with `nestor start` "
            "(on a cluster, inside an allocation)"
        )
    owned = [state_dir for state_dir in known if records[state_dir].owner]
    if len(known) > 1:
        # Asking a dead host takes a whole lease, so do it only where it decides something.
        owned = [each for each in owned if _is_elsewhere(each) or Dialer(each).is_live()]
    if len(owned) > 1:
        owned = [each for each in owned if not _is_elsewhere(each) or Dialer(each).is_live()]
    if len(owned) > 1:
        names = ", ".join(sorted(os.path.relpath(each.path) for each in owned))
        raise RefusedError(f"several instances are running here ({names}); name one with --uri")
    return max(owned or known, key=lambda state_dir: records[state_dir].renewed_ns)


def _is_elsewhere(state_dir: StateDir) -> bool:
    owner = read_owner(state_dir).owner
    return owner is not None and not is_local(owner)


def _way_to_enclosing(state_dir: StateDir) -> tuple[str, ...] | None:
    """The folders from `state_dir` down to the instance that this process runs in, if any."""
    if not (uri := os.environ.get("NESTOR_URI")):
        return None
    inner, outer = (Path(os.path.realpath(each.path)) for each in (parse_uri(uri)[0], state_dir))
    return inner.relative_to(outer).parts if inner.is_relative_to(outer) else None


def is_command_of(state_dir: StateDir) -> bool:
    return bool(os.environ.get("NESTOR_COMMAND")) and _way_to_enclosing(state_dir) == ()


def enclosing_job(state_dir: StateDir) -> int | None:
    """The job of that instance which this process is a part of, at any depth."""
    match _way_to_enclosing(state_dir):
        case ("children", job, *_):
            return int(job)
        case () if not is_command_of(state_dir):
            job = os.environ.get("NESTOR_JOB_ID", "")
            return int(job) if job.isdecimal() else None
    return None
