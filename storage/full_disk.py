"""A full disk is waited out, even while starting, wherever no user is there to try again."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

RETRY_SECONDS = 1.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_ROOM_IN_SQLITE = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")  # the second, for a quota


def is_cause_of(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM
    if getattr(error, "sqlite_errorname", None) in _NO_ROOM_IN_SQLITE:
        return True
    return error.__cause__ is not None and is_cause_of(error.__cause__)


def outlast(action: Callable[[], T]) -> T:
    """Repeat `action` for as long as it fails for want of room."""
    while True:
        try:
            return action()
        except OSError as error:
            if not is_cause_of(error):
                raise
        time.sleep(RETRY_SECONDS)
