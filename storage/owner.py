"""The owner record, which keeps a second leader out of a state directory.

File locks cannot be trusted on NFS and Lustre, but link() is atomic there. Records are numbered
files and the highest is the owner, so of two claimants only one can create the next. The owner
renews its record by touching it and gives it up by emptying it; neither needs free space.
"""

import os
from pathlib import Path
from typing import NamedTuple

from nestor.protocol.errors import StorageError
from nestor.protocol.wire import pack, unpack
from nestor.storage.state_dir import StateDir, write_private


class Owner(NamedTuple):
    host: str
    pid: int  # the supervisor's
    socket_path: str
    expiry_seconds: float


class Record(NamedTuple):
    number: int
    owner: Owner | None  # None once it is given up
    renewed_ns: int  # by the file server's clock: compare it with itself, not with ours


def read_record(state_dir: StateDir) -> Record:
    while True:
        numbers = [int(name) for name in os.listdir(state_dir.owners) if name.isdigit()]
        if not numbers:
            return Record(0, None, 0)
        try:
            # Opening makes an NFS client drop what it has cached.
            with open(record_path(state_dir, max(numbers)), "rb") as file:
                data, renewed_ns = file.read(), os.fstat(file.fileno()).st_mtime_ns
        except FileNotFoundError:
            continue  # a newer owner has just cleared it away
        try:
            return Record(max(numbers), Owner._make(unpack(data)) if data else None, renewed_ns)
        except (ValueError, TypeError):
            raise StorageError(
                f"{file.name} is damaged; if no instance is running there, empty the file"
            ) from None


def record_path(state_dir: StateDir, number: int) -> Path:
    return state_dir.owners / str(number)


def is_local(owner: Owner) -> bool:
    return owner.host == os.uname().nodename  # as `socket` has it, which is slow to import


def succeed(state_dir: StateDir, previous: Record, owner: Owner) -> bool:
    """Become the owner after `previous`; False if someone else was first."""
    draft = state_dir.owners / f"claim-{owner.host}-{owner.pid}"
    write_private(draft, pack(owner))
    try:
        os.link(draft, record_path(state_dir, previous.number + 1))
    except FileExistsError:
        return False
    finally:
        draft.unlink()
    record_path(state_dir, previous.number).unlink(missing_ok=True)
    return read_record(state_dir).number == previous.number + 1


def renew(state_dir: StateDir, number: int) -> bool:
    """False if the record is no longer the owner's."""
    try:
        os.utime(record_path(state_dir, number))
    except FileNotFoundError:
        return False
    return not record_path(state_dir, number + 1).exists()


def give_up(state_dir: StateDir, number: int) -> None:
    if renew(state_dir, number):
        os.truncate(record_path(state_dir, number), 0)


def read_owner(state_dir: StateDir) -> Record:
    try:
        return read_record(state_dir)
    except (FileNotFoundError, NotADirectoryError):
        return Record(0, None, 0)
    except OSError as error:
        raise StorageError(
            f"cannot read {state_dir.path} ({error.strerror}); only its owner can use an instance"
        ) from None
